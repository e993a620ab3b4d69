from fairscale_ray.cli import main

main()
