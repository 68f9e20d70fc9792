FROM python:3.13-slim AS build
# A comma-separated list, such as web,pydantic-ai.
ARG EXTRAS=""
RUN python -m venv /opt/venv
COPY . /src
RUN /opt/venv/bin/pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}"

FROM python:3.13-slim
# tini reaps the processes that commands leave behind, and worktrees need git.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 10001 depute
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
# Copy or mount your own code here, and name its app in DEPUTE_APP.
WORKDIR /app
COPY examples/compose/ ./
USER 10001
ENTRYPOINT ["tini", "--", "depute"]
CMD ["--help"]
