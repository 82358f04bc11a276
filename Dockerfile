# docker build -t frontlist .
# docker run -p 8000:8000 -e FRONTLIST_API_KEY -e FRONTLIST_ADMIN_KEY -v frontlist:/data frontlist
FROM python:3.12-slim
COPY pyproject.toml requirements.lock README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir -c /source/requirements.lock '/source[redis]'
RUN useradd --uid 10001 frontlist && install -d -m 700 -o frontlist /data
USER 10001
# Kernels are compiled for the machine that runs them, so their cache is in the volume.
ENV NUMBA_CACHE_DIR=/data/kernels
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["frontlist"]
CMD ["serve", "--data", "/data/store", "--host", "0.0.0.0"]
