# From the repository's root: docker build -f deploy/Dockerfile -t holdfast .
# Debian and not Alpine, because the addon that locks the store has no build for musl.

FROM node:24-bookworm-slim AS build
WORKDIR /opt/holdfast
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run build \
 && npm ci --omit=dev --ignore-scripts --no-audit --no-fund \
 && find dist node_modules -type f \( -name '*.ts' -o -name '*.cts' -o -name '*.map' -o -name '*.bare' \) -delete \
 && chmod +x dist/cli/main.js

# Node.js without npm. The shell stays, for the Helm chart's preStop hook.
FROM debian:bookworm-slim
COPY --from=build /usr/local/bin/node /usr/local/bin/node
COPY --from=build /usr/local/LICENSE /usr/local/share/doc/node/LICENSE
COPY --from=build /opt/holdfast/package.json /opt/holdfast/LICENSE /opt/holdfast/
COPY --from=build /opt/holdfast/node_modules /opt/holdfast/node_modules
COPY --from=build /opt/holdfast/dist /opt/holdfast/dist
RUN ln -s /opt/holdfast/dist/cli/main.js /usr/local/bin/holdfast \
 && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin holdfast \
 && install -d -o holdfast -g holdfast -m 0750 /var/lib/holdfast

# By number, which is how Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/holdfast
VOLUME /var/lib/holdfast
EXPOSE 4222 6222 8222
ENTRYPOINT ["holdfast"]
CMD ["--addr", "0.0.0.0", "--http_port", "8222", "--store_dir", "/var/lib/holdfast"]
