FROM python:3.11.7-slim

WORKDIR /app
COPY constraints.txt .
RUN pip install --no-cache-dir --constraint constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . .
# parselmouth has no wheel for Linux on ARM, so there the image lacks the `prosody` features.
RUN extras="lab,server$([ "$(uname -m)" != x86_64 ] || echo ,prosody)" \
    && pip install --no-cache-dir --constraint constraints.txt ".[$extras]" \
    && chmod -R a+rX /app \
    && useradd --uid 10001 --user-group --create-home cry \
    && install -d -o cry -g cry /srv/artifacts /srv/cry

USER 10001:10001
WORKDIR /home/cry
