# make wheel && docker build -f deploy/Dockerfile -t IMAGE .
# The full image has the C compiler that Triton needs, and the wget of KubeRay's probes.
FROM python:3.14
COPY constraints.txt dist/*.whl /install/
RUN pip install --no-cache-dir -c /install/constraints.txt "$(ls /install/*.whl)[onnx,transformers]" \
    && useradd --create-home --uid 1000 ray
USER 1000
# Without this file, a Ray head asks the cloud metadata addresses where it is.
RUN echo '{}' > ~/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= DO_NOT_TRACK=1
