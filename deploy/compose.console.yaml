# Add this file after compose.yaml for the web console, and switch on [console] in compose.toml.
# console.pem holds the TLS certificate and its key.

services:
  node:
    ports: ["${CONSOLE_ADDRESS:-127.0.0.1}:9080:9080"]
    volumes: ["./console.pem:/etc/biasrecon-console.pem:ro"]
