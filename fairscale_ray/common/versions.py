"""The versions that are recorded beside models and results."""

VERSION = "0.2.0"
MODEL_LIBRARIES = ("torch", "timm", "numpy", "numba")
STUDY_LIBRARIES = (*MODEL_LIBRARIES, "ray", "mlflow")


def is_audit_only() -> bool:
    from importlib.metadata import distributions

    return any(distributions(name="fairscale-ray-audit")) and not any(distributions(name="fairscale-ray"))


def versions(libraries: tuple[str, ...]) -> dict[str, str]:
    from importlib.metadata import version

    return {"fairscale-ray": VERSION} | {name: version(name) for name in libraries}
