FROM python:3.11.7-slim

WORKDIR /app
COPY constraints.txt .
RUN pip install --no-cache-dir --constraint constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt ".[lab,prosody,server]" \
    && chmod -R a+rX /app \
    && useradd --uid 10001 --user-group --create-home cry \
    && install -d -o cry -g cry /srv/artifacts /srv/cry

USER 10001:10001
WORKDIR /home/cry
