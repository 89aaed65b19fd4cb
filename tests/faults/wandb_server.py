"""As much of a W&B server as the real client needs, on a loopback port."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server:
    """`refused` maps GraphQL operations to an HTTP status. `files` holds what was uploaded."""

    def __init__(self):
        self.refused, self.operations, self.history, self.files = {}, [], [], {}
        self.port = 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._http.state, self.port = self, self._http.server_port
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def graphql(self, query, variables):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1].lower()
        self.operations.append(operation)
        if status := self.refused.get(operation):
            return status, {"errors": [{"message": "permission denied"}], "data": None}
        return 200, {"data": self._answer(operation, variables)}

    def _answer(self, operation, variables):
        if operation == "upsertbucket":
            project = {"id": "p", "name": variables["project"], "entity": {"id": "e", "name": "me"}}
            bucket = {"id": "b", "name": variables["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if operation == "createrunfiles":
            files = [{"name": n, "uploadUrl": f"{self.url}/{n}"} for n in variables["files"]]
            return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": files}}
        if operation == "createartifact":
            artifact = {"id": "a", "state": "PENDING", "artifactSequence": {}}
            return {"createArtifact": {"artifact": artifact}}
        if operation == "createartifactmanifest":
            file = {"id": "f", "uploadUrl": f"{self.url}/manifest", "uploadHeaders": []}
            return {"createArtifactManifest": {"artifactManifest": {"id": "m", "file": file}}}
        if operation == "createartifactfiles":
            edges = [
                {"node": {"uploadUrl": f"{self.url}/{file['name']}", "artifact": {"id": "a"}}}
                for file in variables["input"]["artifactFiles"]
            ]
            return {"createArtifactFiles": {"files": {"edges": edges}}}
        if operation == "upsertview2":
            return {"upsertView": {"view": {"id": "v", "name": variables["name"]}}}
        viewer = {"id": "u", "entity": "me", "username": "me", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}, "project": None, "model": None}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        state, body = self.server.state, self._body()
        if self.path == "/graphql":
            request = json.loads(body)
            return self._reply(*state.graphql(request["query"], request.get("variables")))
        if self.path.endswith("/file_stream"):
            lines = json.loads(body).get("files", {}).get("wandb-history.jsonl", {})
            state.history += map(json.loads, lines.get("content", []))
        self._reply(200, {})

    def do_PUT(self):
        self.server.state.files[self.path[1:]] = self._body()
        self._reply(200, {})

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
