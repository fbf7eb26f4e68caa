"""As much of the Hugging Face Hub as its client needs to read datasets, on loopback."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from robodata_pipeline_tests.support.loopback import LoopbackServer

TOKEN = "hf_dummy_token_of_the_tests"
SIGNATURE = "dummy-signature"
REPOSITORY = "lab/arm"
URL = f"hf://datasets/{REPOSITORY}"

LARGE = (".mp4", ".parquet", ".h5", ".hdf5", ".zip")


class HubServer(LoopbackServer):
    """It has one private dataset. Large files are redirected to a signed URL, as the Hub's are."""

    def __init__(self):
        super().__init__(HubHandler)
        self.commits, self.branches = {}, {}
        self.requests = []
        self.sent = []  # each file's name, with the first byte that was asked for
        self.honours_ranges, self.entries_per_page = True, 7
        self.is_gated = False  # for the tests' token
        # Given "revision", "tree" or "resolve", returns None, or a status, a value and headers.
        self.intercept = lambda what: None
        # Given a name and its bytes, yields the pieces to send, or an HTTP status.
        self.send = lambda name, content: [content]

    def environment(self, home):
        return {
            "HF_ENDPOINT": self.endpoint,
            "HF_HOME": str(home),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
        }

    def point_client(self, monkeypatch, home):
        """Points the client at this server, in this process and in those that it starts."""
        from huggingface_hub import constants, hf_hub_url

        for variable, value in self.environment(home).items():
            monkeypatch.setenv(variable, value)
        # The client reads these once, when it is imported.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, self.endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", self.endpoint)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        assert hf_hub_url(REPOSITORY, "file").startswith(self.endpoint)

    def commit(self, folder, branch="main"):
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        commit = hashlib.sha1(f"{len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        self.branches[branch] = commit
        return commit

    def fetched(self):
        """The files sent since this was last asked."""
        names, self.sent = sorted(name for name, _ in self.sent), []
        return names


def tree_entry(name, content, is_masked):
    entry = {"type": "file", "path": name, "size": len(content)}
    entry["oid"] = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    if name.endswith(LARGE):
        digest = "*" * 64 if is_masked else hashlib.sha256(content).hexdigest()
        entry["lfs"] = {"oid": digest, "size": len(content), "pointerSize": 130}
    return entry


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, address = self.server, urlsplit(self.path)
        hub.requests.append(self.path)
        if stored := re.fullmatch(r"/storage/(\w+)/(.+)", address.path):
            return self._file(stored[1], unquote(stored[2]))
        pattern = r"(?:/api)?/datasets/([^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)"
        repository, what, revision, name = map(
            unquote, re.fullmatch(pattern, address.path).groups()
        )
        if repository != REPOSITORY or self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if answer := hub.intercept(what):
            return self._answer(*answer)
        if (commit := hub.branches.get(revision, revision)) not in hub.commits:
            return self._answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        if what == "revision":
            return self._answer(200, {"id": repository, "sha": commit})
        if what == "tree":
            return self._tree(hub.commits[commit], name, address)
        if hub.is_gated:
            return self._answer(403, headers={"X-Error-Code": "GatedRepo"})
        if name.endswith(LARGE):
            signed = f"/storage/{commit}/{address.path.split('/', 6)[6]}?signature={SIGNATURE}"
            return self._answer(302, headers={"Location": signed})
        return self._file(commit, name)

    def _tree(self, files, folder, address):
        query, prefix = parse_qs(address.query), f"{folder}/".lstrip("/")
        entries = {}
        for name in (name for name in files if name.startswith(prefix)):
            top, is_deep, _ = name.removeprefix(prefix).partition("/")
            if is_deep:
                entries[top] = {"type": "directory", "path": prefix + top, "oid": "0", "size": 0}
            if not is_deep or query["recursive"][0].lower() == "true":
                entries[name] = tree_entry(name, files[name], self.server.is_gated)
        if not entries:
            return self._answer(404, headers={"X-Error-Code": "EntryNotFound"})
        start = int(query.get("cursor", [0])[0])
        stop = start + self.server.entries_per_page
        more = f"{self.server.endpoint}{address.path}?recursive={query['recursive'][0]}"
        link = {"Link": f'<{more}&cursor={stop}>; rel="next"'} if stop < len(entries) else {}
        return self._answer(200, list(entries.values())[start:stop], link)

    def _file(self, commit, name):
        hub = self.server
        content, asked = hub.commits[commit][name], self.headers["Range"]
        first, last = map(int, re.findall(r"\d+", asked)) if asked else (0, len(content))
        hub.sent.append((name, first))
        is_range = asked and hub.honours_ranges
        content = content[first : last + 1] if is_range else content
        if isinstance(pieces := hub.send(name, content), int):
            return self._answer(pieces)
        self.send_response(206 if is_range else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)
        return None

    def _answer(self, status, value=None, headers=None):
        content = json.dumps(value or {}).encode()
        self.send_response(status)
        for name, text in {"Content-Length": str(len(content)), **(headers or {})}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
