// A sandboxed frame, such as MLflow's, does not follow links within the page. Nothing else needs this script.
document.querySelector("nav").addEventListener("click", (click) => {
  if (click.target.hash) document.querySelector(click.target.hash).scrollIntoView();
});
