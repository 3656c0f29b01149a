# Builds stores; it has no torch. See "Docker" in docs/installing.md.
FROM python:3.11-slim-bookworm

COPY pyproject.toml README.md /src/
COPY framestore /src/framestore
COPY cli /src/cli
RUN pip install --no-cache-dir '/src[dask]' && rm -rf /src

RUN useradd --create-home --uid 1000 framestore && install -d -o framestore /data
USER framestore
WORKDIR /data
ENTRYPOINT ["framestore"]
CMD ["--help"]
