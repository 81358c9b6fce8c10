FROM scratch
COPY busybox /
ENTRYPOINT ["/busybox", "sleep", "86400"]
