services:
  web:
    image: shell
    command: httpd -f -p 8000 -h /srv
    environment:
      WORD: ${SAMPLE_METADATA_WORD}
    volumes:
      - ./www:/srv/static:ro
    healthcheck:
      test: wget -qO- http://127.0.0.1:8000/static/page
      interval: 5s
      start_period: 10m
    networks: [inside]
networks:
  inside: {internal: true}
