FROM shell
WORKDIR /app
COPY . .
RUN test ! -e compose.yaml && cp word /built
