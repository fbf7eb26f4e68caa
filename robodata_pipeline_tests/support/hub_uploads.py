"""As much of the Hugging Face Hub as its client needs to upload a dataset, on loopback."""

import base64
import hashlib
import json
import re
from urllib.parse import unquote, urlsplit

import yaml

from robodata_pipeline_tests.support.hub import (
    LARGE,
    REPOSITORY,
    SIGNATURE,
    TOKEN,
    HubHandler,
    HubServer,
    tree_entry,
)

API = f"/api/datasets/{REPOSITORY}"


class UploadHub(HubServer):
    """Its one dataset does not exist until it is created."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _UploadHandler
        self.private = None
        self.objects = {}  # the large files, by SHA-256
        self.received = []  # their hashes, as they came
        self.refuse = lambda method, path: None  # may return an HTTP status

    def create(self, private, files=None):
        self.private = private
        self.add_commit({".gitattributes": b"*.mp4 filter=lfs\n", **(files or {})})

    def add_commit(self, files):
        commit = hashlib.sha1(f"{len(self.commits)}".encode()).hexdigest()
        self.commits[commit], self.branches["main"] = files, commit
        return commit

    def files(self, revision="main"):
        return self.commits[self.branches[revision]]

    def download(self, folder, revision="main"):
        for name, content in self.files(revision).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder


class _UploadHandler(HubHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if path == API and hub.private is None:
            return self._answer(404, headers={"X-Error-Code": "RepoNotFound"})
        if path == API:
            return self._answer(200, {"id": REPOSITORY, "private": hub.private})
        if path == f"{API}/refs":
            refs = [{"name": n, "ref": n, "targetCommit": c} for n, c in hub.branches.items()]
            return self._answer(200, {"branches": refs[:1], "converts": [], "tags": refs[1:]})
        return super().do_GET()

    def do_HEAD(self):
        hub = self.server
        revision, name = re.search(r"/resolve/([^/]+)/(.+)", unquote(self.path)).groups()
        commit = hub.branches.get(revision, revision)
        entry = tree_entry(name, hub.commits[commit][name], False)
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", entry.get("lfs", entry)["oid"])
        self.send_header("Content-Length", str(entry["size"]))
        self.end_headers()

    def do_POST(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := hub.refuse(self.command, path):
            return self._answer(status, {"error": "Refused for the test"})
        if self.command == "PUT":
            hub.objects[digest := hashlib.sha256(body).hexdigest()] = body
            hub.received.append(digest)
            return self._answer(200)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._answer(401, {"error": "Invalid credentials"})
        if self.command == "DELETE":
            is_gone = hub.branches.pop(path.removeprefix(f"{API}/tag/"), None)
            missing = {"X-Error-Code": "RevisionNotFound"}
            return self._answer(200) if is_gone else self._answer(404, headers=missing)
        if path == f"{API}/commit/main":
            return self._commit(map(json.loads, body.splitlines()))
        route = {
            "/api/repos/create": self._create,
            "/api/validate-yaml": self._validate,
            f"{API}/preupload/main": self._preupload,
            f"/datasets/{REPOSITORY}.git/info/lfs/objects/batch": self._batch,
            f"{API}/tag/main": self._tag,
        }[path]
        return route(json.loads(body))

    do_PUT = do_DELETE = do_POST

    def _create(self, asked):
        hub, exists = self.server, self.server.private is not None
        assert (f"{asked['organization']}/{asked['name']}", asked["type"]) == (
            REPOSITORY,
            "dataset",
        )
        if not exists:
            hub.create(asked.get("visibility") == "private")
        return self._answer(
            409 if exists else 200, {"url": f"{hub.endpoint}/datasets/{REPOSITORY}"}
        )

    def _validate(self, asked):
        return self._answer(200 if yaml.safe_load(asked["content"].split("---\n")[1]) else 400)

    def _preupload(self, asked):
        files = [
            {
                "path": file["path"],
                "uploadMode": "lfs" if file["path"].endswith(LARGE) else "regular",
                "shouldIgnore": False,
            }
            for file in asked["files"]
        ]
        return self._answer(200, {"files": files})

    def _batch(self, asked):
        hub = self.server
        for wanted in asked["objects"]:
            if wanted["oid"] not in hub.objects:
                address = f"{hub.endpoint}/storage/{wanted['oid']}?signature={SIGNATURE}"
                wanted["actions"] = {"upload": {"href": address}}
        return self._answer(200, {"objects": asked["objects"]})

    def _commit(self, lines):
        hub = self.server
        files = dict(hub.files())
        for kind, value in ((line["key"], line["value"]) for line in lines):
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = hub.objects[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        commit = hub.add_commit(files)
        address = f"{hub.endpoint}/datasets/{REPOSITORY}/commit/{commit}"
        return self._answer(200, {"commitUrl": address, "commitOid": commit})

    def _tag(self, asked):
        branches = self.server.branches
        if asked["tag"] in branches:
            return self._answer(409, {"error": "Tag reference exists already"})
        branches[asked["tag"]] = branches["main"]
        return self._answer(200)
