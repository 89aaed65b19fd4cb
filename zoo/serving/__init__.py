"""A predictor behind HTTP, on FastAPI and uvicorn."""

#: The environment variable that holds the secret which clients must send.
TOKEN = "ZOO_SERVE_TOKEN"
HOST, PORT, MAX_BYTES = "127.0.0.1", 8000, 10_000_000
