"""What package registries have in common: archives, and serving them with gzip, ranges, tokens and redirects."""

import base64
import gzip
import hashlib
import io
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote

from .network import P2, P3
from .servers import Request, Response
from .world import World

PUBLISHED = "2023-11-14T22:13:20Z"


def tarball(files: Mapping[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(text.encode()), 1_700_000_000
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def zipped(files: Mapping[str, str]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def _with_one_more_file(content: bytes) -> bytes:
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as old:
            files, pack = {name: old.read(name).decode() for name in old.namelist()}, zipped
    else:
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            files, pack = {each.name: file.read().decode() for each in tar if (file := tar.extractfile(each))}, tarball
    return pack({**files, posixpath.join(posixpath.dirname(next(iter(files))), "tampered"): "tampered"})


@dataclass(frozen=True)
class Hosting:
    path: str = ""  # that the registry is under, such as /repository/all
    token: str = ""  # that every request needs: bare, as a bearer's, or as the password of HTTP Basic
    storage: str = ""  # a URL to which downloads are redirected, with a signed query


class Registry:
    """`files` is a second host, for all that is under /packages/ or /crates/."""

    def __init__(self, world: World, name: str, address: str, hosting: Hosting, files: str = "") -> None:
        self.name, self.files, self.hosting = name, files, hosting
        self.url = f"https://{name}{hosting.path}"
        self.files_url = f"https://{files or name}{hosting.path}"
        self.documents: dict[str, bytes] = {}  # by path
        self.packages: dict[str, str] = {}  # the package URL of each file, by path
        self.requests: list[Request] = []  # to any of its hosts
        self.downloaded: set[str] = set()  # package URLs
        self._stored: dict[str, str] = {}  # the path of each file, by its signed URL
        world.site(name, address, application=self.answer)
        if files:
            world.site(files, P2, application=self.answer)
        if hosting.storage:
            world.site(hosting.storage.split("/")[2], P3, application=self._answer_from_storage)

    def add_file(self, package: str, path: str, content: bytes) -> None:
        self.documents[path], self.packages[path] = content, package

    def tamper(self, package: str) -> None:
        """Its files become other archives, as valid as before. What the registry says of them stays."""
        for path in (path for path, owner in self.packages.items() if owner == package):
            self.documents[path] = _with_one_more_file(self.documents[path])

    def document(self, path: str, accept: str) -> tuple[str, bytes] | None:
        """The type and content at a decoded path."""
        content = next((content for known, content in self.documents.items() if unquote(known) == path), None)
        if content is None:
            return None
        is_json = content.startswith(b"{")
        return "application/json" if is_json else "application/octet-stream", content

    def answer(self, request: Request) -> Response:
        self.requests.append(request)
        if self.hosting.token and self._token_of(request) != self.hosting.token:
            return 401, {"WWW-Authenticate": 'Basic realm="registry"'}, b"{}"
        if request.method not in ("GET", "HEAD") or not request.path.startswith(self.hosting.path + "/"):
            return 404, {}, b"{}"
        path = unquote(request.path.removeprefix(self.hosting.path))
        if self.files and path.startswith(("/packages/", "/crates/")) != (request.headers["Host"] == self.files):
            return 404, {}, b"{}"
        if self.hosting.storage and path in self.packages:
            digest = hashlib.sha256(path.encode()).digest()
            signature = quote(base64.b64encode(digest), safe="")
            url = f"{self.hosting.storage}/{digest.hex()[:16]}?Expires=4102444800&Key=a%40b%2Fc&Signature={signature}"
            self._stored[url] = path
            return 302, {"Location": url}, b""
        return self._serve(request, path)

    def _answer_from_storage(self, request: Request) -> Response:
        self.requests.append(request)
        path = self._stored.get(f"https://{request.headers['Host']}{request.path}")
        if path is None or "Authorization" in request.headers:
            return 403, {}, b"the signature does not match"
        return self._serve(request, path)

    def _serve(self, request: Request, path: str) -> Response:
        found = self.document(path, request.headers.get("Accept", ""))
        if not found:
            return 404, {}, b"{}"
        kind, content = found
        headers = {"Content-Type": kind, "ETag": f'"{hashlib.sha1(content).hexdigest()}"',
                   "Cache-Control": "max-age=0", "Vary": "Accept, Accept-Encoding"}
        if request.headers["If-None-Match"] == headers["ETag"]:
            return 304, headers, b""
        if path not in self.packages:
            if "gzip" in request.headers.get("Accept-Encoding", ""):
                return 200, headers | {"Content-Encoding": "gzip"}, gzip.compress(content)
            return 200, headers, content
        headers["Accept-Ranges"] = "bytes"
        if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", "")):
            whole = range(len(content))
            part = whole[int(wanted[1]):int(wanted[2] or len(whole)) + 1] if wanted[1] else whole[-int(wanted[2]):]
            headers["Content-Range"] = f"bytes {part[0]}-{part[-1]}/{len(whole)}"
            return 206, headers, content[part.start:part.stop]
        if request.method == "GET":
            self.downloaded.add(self.packages[path])
        return 200, headers, content

    @staticmethod
    def _token_of(request: Request) -> str:
        scheme, _, token = str(request.headers.get("Authorization", "")).rpartition(" ")
        return base64.b64decode(token).decode().partition(":")[2] if scheme == "Basic" else token
