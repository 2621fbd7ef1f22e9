FROM python:3.11-slim AS packages
RUN apt-get -qq update \
 && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends catatonit etcd-server postgresql \
 && usermod --uid 26 postgres \
 && rm -r /var/lib/apt/lists/* /var/lib/postgresql/*
ENV PATH=/usr/lib/postgresql/15/bin:$PATH

FROM packages AS pause
ENTRYPOINT ["catatonit", "-P"]

FROM packages
COPY *.py /apps/
WORKDIR /apps
