# `images/runner/build` puts the programs and their libraries in `root`, beside this file.
FROM scratch
COPY root /
ENV PATH=/usr/bin:/bin
ENTRYPOINT ["sandstep-runner"]
CMD ["--policy", "/etc/sandstep/policy.toml", "--socket", "/run/sandstep/runner.sock", "--state-dir", "/var/lib/sandstep"]
