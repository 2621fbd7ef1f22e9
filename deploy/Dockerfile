# From the repository's root: docker build -f deploy/Dockerfile -t drainlog .
FROM python:3.11-slim AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
# The development lock pins the build backend. It stays in this stage.
COPY requirements.lock ./
RUN pip install --require-hashes -r requirements.lock
COPY deploy/requirements.lock deploy/
RUN python -m venv --without-pip /opt/drainlog \
 && pip --python /opt/drainlog/bin/python install --require-hashes -r deploy/requirements.lock
COPY pyproject.toml README.md LICENSE ./
COPY service service
COPY examples examples
COPY migrations migrations
RUN pip wheel --no-deps --no-build-isolation --wheel-dir dist . \
 && pip --python /opt/drainlog/bin/python install --no-deps dist/*.whl

FROM python:3.11-slim
COPY --from=build /opt/drainlog /opt/drainlog
ENV PATH=/opt/drainlog/bin:$PATH HOME=/tmp
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["drainlog"]
CMD ["serve", "--listen", ":8080"]
