"""As much of the Hub's HTTP API as the real client needs to push and load, on loopback and in memory."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

USER, WRITE_TOKEN, READ_TOKEN = "tester", "hf_stand_in_write", "hf_stand_in_read"
LICENSES = ("apache-2.0", "mit")
REPO = r"(?P<id>[^/]+/[^/]+)"
API = rf"/api/(?P<kind>model|dataset)s/{REPO}"


class Refusal(Exception):
    def __init__(self, status, message, code=""):
        self.reply = status, {"error": message}, {"X-Error-Message": message, "X-Error-Code": code}


@dataclass
class Repo:
    private: bool
    branches: dict = field(default_factory=lambda: {"main": {}})

    def files(self, revision):
        by_sha = {sha_of(files): files for files in self.branches.values()}
        if revision not in self.branches | by_sha:
            raise Refusal(404, "no such revision", "RevisionNotFound")
        return (self.branches | by_sha)[revision]


def sha_of(files):
    return hashlib.sha1(b"".join(name.encode() + content for name, content in sorted(files.items()))).hexdigest()


class Hub:
    def __init__(self):
        self.reset()
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, self.url = self, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def reset(self):
        self.repos, self.blobs, self.requests, self.breaks_uploads = {}, {}, [], False

    def files(self, repo_id, revision="main", kind="model"):
        return self.repos[kind, repo_id].files(revision)


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        self.hub, path = self.server.hub, urlsplit(self.path).path
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.hub.requests.append((self.command, path))
        try:
            for route, action in self.ROUTES:
                if match := re.fullmatch(route, f"{self.command.replace('HEAD', 'GET')} {path}"):
                    found = {name: unquote(value) for name, value in match.groupdict().items() if value}
                    result = action(self, **found)
                    status, content, headers = result if isinstance(result, tuple) else (200, result, {})
                    break
            else:
                raise Refusal(404, f"the stand-in has no {path}")
        except Refusal as refusal:
            status, content, headers = refusal.reply
        payload = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(payload), "Content-Type": "application/json", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(payload)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def log_message(self, *args):
        pass

    def whoami(self):
        if self.token not in (WRITE_TOKEN, READ_TOKEN):
            raise Refusal(401, "Invalid user token")
        return {"name": USER, "orgs": []}

    def may_write(self, id):
        self.whoami()
        if self.token != WRITE_TOKEN or not id.startswith(f"{USER}/"):
            raise Refusal(403, "no right to write there")

    def repo(self, kind, id, write=False):
        repo = self.hub.repos.get((kind, id))
        if repo is None or (repo.private and self.token not in (WRITE_TOKEN, READ_TOKEN)):
            raise Refusal(404, "no such repository", "RepoNotFound")
        if write:
            self.may_write(id)
        return repo

    def create(self):
        asked = json.loads(self.body)
        id, kind = f"{asked['organization'] or USER}/{asked['name']}", asked.get("type", "model")
        self.may_write(id)
        status = 409 if (kind, id) in self.hub.repos else 200
        self.hub.repos.setdefault((kind, id), Repo(asked.get("private") or asked.get("visibility") == "private"))
        return status, {"url": f"{self.hub.url}/{'datasets/' * (kind == 'dataset')}{id}"}, {}

    def validate(self):
        license = re.search(r"^license: (.*)", json.loads(self.body)["content"], re.M)
        if license and license[1] not in LICENSES:
            return 400, {"errors": [{"message": "unknown license"}]}, {}
        return {"errors": [], "warnings": []}

    def auth_check(self, kind, id):
        self.repo(kind, id, write=True)
        return {}

    def info(self, kind, id, revision="main"):
        repo = self.repo(kind, id)
        files = repo.files(revision)
        return {"id": id, "sha": sha_of(files), "private": repo.private, "siblings": [{"rfilename": f} for f in files]}

    def tree(self, kind, id, revision, folder=""):
        files = {name: data for name, data in self.repo(kind, id).files(revision).items() if name.startswith(folder)}
        if folder and not files:
            raise Refusal(404, "no such folder", "EntryNotFound")
        return [
            {"type": "file", "path": name, "size": len(data), "oid": sha_of({name: data})}
            for name, data in files.items()
        ]

    def branch(self, kind, id, revision):
        branches = self.repo(kind, id, write=True).branches
        if revision in branches:
            raise Refusal(409, "the branch exists")
        branches[revision] = dict(branches["main"])
        return {}

    def preupload(self, kind, id):
        self.repo(kind, id, write=True)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith((".safetensors", ".arrow", ".png")) else "regular" for path in paths]
        return {
            "files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in zip(paths, modes, strict=True)]
        }

    def lfs_batch(self):
        objects = json.loads(self.body)["objects"]
        links = [{"actions": {"upload": {"href": f"{self.hub.url}/blobs/{item['oid']}"}}} for item in objects]
        return {"transfer": "basic", "objects": [item | link for item, link in zip(objects, links, strict=True)]}

    def put_blob(self, oid):
        if self.hub.breaks_uploads:
            raise Refusal(507, "storage failed")
        self.hub.blobs[oid] = self.body
        return {}

    def commit(self, kind, id, revision):
        files = self.repo(kind, id, write=True).files(revision)
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "deletedFile":
                del files[value["path"]]
            elif key != "header":
                files[value["path"]] = (
                    base64.b64decode(value["content"]) if key == "file" else self.hub.blobs[value["oid"]]
                )
        return {"commitOid": sha_of(files), "commitUrl": f"{self.hub.url}/{id}/commit/{sha_of(files)}"}

    def resolve(self, id, revision, name, kind="model"):
        files = self.repo(kind, id).files(revision)
        headers = {"X-Repo-Commit": sha_of(files)}
        if name not in files:
            return 404, {}, headers | {"X-Error-Code": "EntryNotFound"}
        return 200, files[name], headers | {"ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"'}

    ROUTES = (
        ("GET /api/whoami-v2", whoami),
        ("POST /api/repos/create", create),
        ("POST /api/validate-yaml", validate),
        (f"GET {API}/auth-check/write", auth_check),
        (f"GET {API}(/revision/(?P<revision>[^/]+))?", info),
        (f"GET {API}/tree/(?P<revision>[^/]+)/?(?P<folder>.*)", tree),
        (f"POST {API}/branch/(?P<revision>[^/]+)", branch),
        (f"POST {API}/preupload/[^/]+", preupload),
        (f"POST {API}/commit/(?P<revision>[^/]+)", commit),
        (r"POST .*\.git/info/lfs/objects/batch", lfs_batch),
        ("PUT /blobs/(?P<oid>.*)", put_blob),
        (f"GET /((?P<kind>dataset)s/)?{REPO}/resolve/(?P<revision>[^/]+)/(?P<name>.*)", resolve),
    )
