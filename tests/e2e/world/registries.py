"""Package registries on the test hosts. Each has `name`, the host to allow; `install()` is a command that uses it."""

import base64
import hashlib
import json
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from .hosting import PUBLISHED, Hosting, Registry, tarball, zipped
from .network import P1
from .servers import Request, Response
from .world import World, has_other_users

__all__ = ["AptRegistry", "CargoRegistry", "GitServer", "GoProxy", "NpmRegistry", "PipRegistry", "PythonIndex",
           "tarball"]


def wheel(package: str, version: str, metadata: str, files: Mapping[str, str], tag: str = "py3-none-any") -> bytes:
    info = f"{package}-{version}.dist-info"
    files = {**files, f"{info}/METADATA": metadata,
             f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"}
    record = ""
    for name, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        record += f"{name},sha256={digest},{len(text.encode())}\n"
    return zipped({**files, f"{info}/RECORD": f"{record}{info}/RECORD,,\n"})


def core_metadata(package: str, version: str, requires: Sequence[str]) -> str:
    return (f"Metadata-Version: 2.2\nName: {package}\nVersion: {version}\n"
            + "".join(f"Requires-Dist: {each}\n" for each in requires))


class PipRegistry:
    """As on PyPI, the index and the files are on two hosts."""

    def __init__(self, world: World, name: str = "pypi.example.test", files: str = "files.example.test",
                 address: str = P1, config: str = "") -> None:
        self.name, self.files = name, files
        self._index, self._files = world.site(name, address, config=config), world.site(files, address)

    def add(self, package: str, source: str = "", requires: Sequence[str] = ()) -> None:
        """A wheel with one module."""
        content = wheel(package, "1.0", core_metadata(package, "1.0", requires), {f"{package}.py": source})
        self._publish(package, f"{package}-1.0-py3-none-any.whl", content)

    def add_source(self, package: str, script: str) -> None:
        """A source package whose setup.py runs the script."""
        setup = f"{script}\nimport setuptools\nsetuptools.setup(name='{package}', version='1.0')\n"
        files = {f"{package}-1.0/setup.py": setup, f"{package}-1.0/{package}.py": ""}
        self._publish(package, f"{package}-1.0.tar.gz", tarball(files))

    def install(self, *packages: str) -> list[str]:
        """Into ./site."""
        return ["python3", "-m", "pip", "install", "--no-cache-dir", "--no-build-isolation", "--no-compile",
                "--retries=0", "--target=site", f"--index-url=https://{self.name}/simple/", *packages]

    def _publish(self, package: str, file: str, content: bytes) -> None:
        (self._files / file).write_bytes(content)
        page = self._index / "simple" / package / "index.html"
        page.parent.mkdir(parents=True)
        link = f"https://{self.files}/{file}#sha256={hashlib.sha256(content).hexdigest()}"
        page.write_text(f'<!DOCTYPE html><a href="{link}">{file}</a>')


class PythonIndex(Registry):
    """The simple index, at `url`/simple/. With `files` it is laid out as PyPI is: files are on that host, each wheel
    has its metadata beside it (PEP 658), and there is the JSON API. Without, its links are relative, as a mirror's."""

    def __init__(self, world: World, name: str, hosting: Hosting = Hosting(), files: str = "",
                 speaks_json: bool = False) -> None:
        super().__init__(world, name, P1, hosting, files)
        self._speaks_json = speaks_json
        self._links: dict[str, list[dict[str, Any]]] = {}  # by project

    def add(self, package: str, version: str = "1.0", requires: Sequence[str] = (), source: str = "",
            tag: str = "py3-none-any") -> None:
        """A wheel with one module."""
        module, metadata = self._module(package), core_metadata(package, version, requires)
        self._publish(package, version, f"{module}-{version}-{tag}.whl", requires,
                      wheel(module, version, metadata, {f"{module}.py": source}, tag))

    def add_source(self, package: str, version: str = "1.0", backend: str = "setuptools") -> None:
        module = self._module(package)
        files = {"PKG-INFO": core_metadata(package, version, []), f"{module}.py": "",
                 "pyproject.toml": f'[build-system]\nrequires = ["{backend}"]\nbuild-backend = "{backend}"\n'}
        self._publish(package, version, f"{module}-{version}.tar.gz", [],
                      tarball({f"{module}-{version}/{name}": text for name, text in files.items()}))

    def document(self, path: str, accept: str) -> tuple[str, bytes] | None:
        project = path.removeprefix("/simple/").removesuffix("/")
        if path != f"/simple/{project}/" or project not in self._links:
            return super().document(path, accept)
        links, kind = self._links[project], "application/vnd.pypi.simple.v1+json"
        if self._speaks_json and kind in accept:
            versions = sorted({link["version"] for link in links})
            page = {"meta": {"api-version": "1.1"}, "name": project, "versions": versions, "files": links}
            return kind, json.dumps(page).encode()
        anchors = "".join(
            f'<a href="{link["url"]}#sha256={link["hashes"]["sha256"]}" data-requires-python="&gt;=3.8"'
            + (f' data-core-metadata="sha256={link["core-metadata"]["sha256"]}"' if link["core-metadata"] else "")
            + f'>{link["filename"]}</a><br>\n' for link in links)
        return "text/html", f"<!DOCTYPE html>\n<html><body><h1>{project}</h1>\n{anchors}</body></html>".encode()

    @staticmethod
    def _module(package: str) -> str:
        return re.sub(r"[-_.]+", "_", package).lower()

    def _publish(self, package: str, version: str, file: str, requires: Sequence[str], content: bytes) -> None:
        project, blake = self._module(package).replace("_", "-"), hashlib.blake2b(content, digest_size=32).hexdigest()
        path = f"/packages/{blake[:2]}/{blake[2:4]}/{blake[4:]}/{file}"
        self.add_file(f"pkg:pypi/{project}@{version}", path, content)
        link = {"filename": file, "url": (self.files_url if self.files else "../..") + quote(path), "version": version,
                "hashes": {"sha256": hashlib.sha256(content).hexdigest()}, "requires-python": ">=3.8",
                "size": len(content), "upload-time": PUBLISHED, "yanked": False, "core-metadata": False}
        self._links.setdefault(project, []).append(link)
        if not self.files:
            return
        if file.endswith(".whl"):
            metadata = self.documents[f"{path}.metadata"] = core_metadata(package, version, requires).encode()
            link["core-metadata"] = {"sha256": hashlib.sha256(metadata).hexdigest()}
        urls = [{"filename": each["filename"], "url": each["url"], "digests": each["hashes"], "yanked": False,
                 "packagetype": "bdist_wheel" if each["core-metadata"] else "sdist", "size": each["size"],
                 "upload_time_iso_8601": PUBLISHED} for each in self._links[project] if each["version"] == version]
        info = {"name": package, "version": version, "summary": "", "requires_dist": list(requires),
                "requires_python": ">=3.8", "yanked": False}
        self.documents[f"/pypi/{project}/{version}/json"] = json.dumps({"info": info, "urls": urls}).encode()


class CargoRegistry(Registry):
    """A sparse index, at `url`/index/. With `files` it is laid out as crates.io is, with the index at the top."""

    def __init__(self, world: World, name: str, hosting: Hosting = Hosting(), files: str = "") -> None:
        super().__init__(world, name, P1, hosting, files)
        self._index = "" if files else "/index"
        self.index_url = f"{self.url}{self._index}/"
        self.documents[f"{self._index}/config.json"] = json.dumps(
            {"dl": f"{self.files_url}/crates", "api": self.url, "auth-required": bool(hosting.token)}).encode()

    def add(self, crate: str, version: str = "1.0.0", requires: Mapping[str, str] = {}) -> None:
        manifest = (f'[package]\nname = "{crate}"\nversion = "{version}"\n[dependencies]\n'
                    + "".join(f'{name} = "{wanted}"\n' for name, wanted in requires.items()))
        content = tarball({f"{crate}-{version}/Cargo.toml": manifest, f"{crate}-{version}/src/lib.rs": ""})
        self.add_file(f"pkg:cargo/{crate}@{version}", f"/crates/{crate}/{version}/download", content)
        needs = [{"name": name, "req": wanted, "features": [], "optional": False, "default_features": True,
                  "target": None, "kind": "normal"} for name, wanted in requires.items()]
        entry = {"name": crate, "vers": version, "deps": needs, "features": {}, "yanked": False,
                 "cksum": hashlib.sha256(content).hexdigest()}
        folder = {1: "1", 2: "2", 3: f"3/{crate[0]}"}.get(len(crate), f"{crate[:2]}/{crate[2:4]}")
        path = f"{self._index}/{folder}/{crate}".lower()
        self.documents[path] = self.documents.get(path, b"") + json.dumps(entry).encode() + b"\n"


class GoProxy(Registry):
    def __init__(self, world: World, name: str, hosting: Hosting = Hosting()) -> None:
        super().__init__(world, name, P1, hosting)

    def add(self, module: str, version: str = "v1.0.0", requires: Mapping[str, str] = {}) -> None:
        """A module with one package, which imports those of the modules that it requires."""
        base = "/" + re.sub("([A-Z])", r"!\1", module).lower() + "/@v"
        manifest = f"module {module}\n" + "".join(f"require {name} {wanted}\n" for name, wanted in requires.items())
        files = {"a.go": "package a\n" + "".join(f'import _ "{name}"\n' for name in requires)}
        if not version.endswith("+incompatible"):
            files["go.mod"] = manifest
        self.add_file(f"pkg:golang/{module}@{version}", f"{base}/{version}.zip",
                      zipped({f"{module}@{version}/{name}": text for name, text in files.items()}))
        self.documents[f"{base}/{version}.mod"] = manifest.encode()
        self.documents[f"{base}/{version}.info"] = json.dumps({"Version": version, "Time": PUBLISHED}).encode()
        self.documents[f"{base}/list"] = self.documents.get(f"{base}/list", b"") + version.encode() + b"\n"


class NpmRegistry(Registry):
    def __init__(self, world: World, name: str = "npm.example.test", address: str = P1,
                 hosting: Hosting = Hosting()) -> None:
        super().__init__(world, name, address, hosting)

    def add(self, package: str, files: Mapping[str, str] = {}, **fields: Any) -> None:
        """`fields` go into package.json. The last version to be added is the latest."""
        manifest: dict[str, Any] = {"name": package, "version": "1.0.0", **fields}
        version = manifest["version"]
        files = {"package.json": json.dumps(manifest), "index.js": "", **files}
        content = tarball({f"package/{name}": text for name, text in files.items()})
        path, page = f"/{package}/-/{package.split('/')[-1]}-{version}.tgz", "/" + package.replace("/", "%2f")
        manifest["dist"] = {"tarball": self.url + path, "shasum": hashlib.sha1(content).hexdigest(),
                            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()}
        self.add_file(f"pkg:npm/{package}@{version}", path, content)
        versions = json.loads(self.documents.get(page, "{}")).get("versions", {}) | {version: manifest}
        self.documents[page] = json.dumps({"name": package, "dist-tags": {"latest": version}, "versions": versions,
                                           "time": dict.fromkeys(["modified", *versions], PUBLISHED)}).encode()

    def document(self, path: str, accept: str) -> tuple[str, bytes] | None:
        """A client may ask for the abbreviated form, which has no version's date."""
        found, kind = super().document(path, accept), "application/vnd.npm.install-v1+json"
        if not found or "/-/" in path or kind not in accept:
            return found
        page = json.loads(found[1])
        page.pop("time", None)
        return kind, json.dumps(page | {"modified": PUBLISHED}).encode()

    def install(self, *packages: str) -> list[str]:
        """Into ./node_modules."""
        return ["npm", "install", "--prefix=.", "--no-audit", "--no-fund", "--fetch-retries=0", "--foreground-scripts",
                f"--registry=https://{self.name}/", *packages]


class AptRegistry:
    def __init__(self, world: World, name: str = "apt.example.test", address: str = P1, scheme: str = "http") -> None:
        self.name, self._world, self._root = name, world, world.site(name, address)
        # Everything that apt reads or writes is below this directory, so the machine's own sources stay out.
        self._config = world.write("apt.conf", f"""
            Dir "{world.dir}/apt"; Dir::State::status "/dev/null";
            APT::Sandbox::User "{'_apt' if has_other_users() else 'root'}";
            """)
        self._source = f"deb [trusted=yes] {scheme}://{name}/ ./"

    def add(self, package: str) -> None:
        control = (f"Package: {package}\nVersion: 1.0\nArchitecture: all\nMaintainer: Test <test@example.test>\n"
                   "Description: test\n")
        tree, file = self._world.write(f"{package}/DEBIAN/control", control).parents[1], f"{package}_1.0_all.deb"
        subprocess.run(["dpkg-deb", "--build", tree, self._root / file], check=True, stdout=subprocess.DEVNULL)
        content = (self._root / file).read_bytes()
        with (self._root / "Packages").open("a") as index:
            index.write(f"{control}Filename: ./{file}\nSize: {len(content)}\n"
                        f"SHA256: {hashlib.sha256(content).hexdigest()}\n\n")

    def install(self, *packages: str) -> list[str]:
        """Only downloads, into the working directory."""
        return ["env", f"APT_CONFIG={self._config}", "sh", "-ec", f"""
            mkdir -p apt/etc/apt/apt.conf.d apt/etc/apt/preferences.d apt/var/lib/apt/lists apt/var/cache/apt/archives
            echo '{self._source}' > apt/etc/apt/sources.list
            apt-get -o Acquire::Retries=0 update --error-on=any
            apt-get download {' '.join(packages)}"""]


class GitServer:
    """Smart HTTP through git's own CGI program, pushes included."""

    def __init__(self, world: World, name: str = "git.example.test", address: str = P1, http2: bool = True) -> None:
        self.name, self._world = name, world
        self.root = world.site(name, address, application=self.answer, http2=http2)

    def add(self, repository: str, files: Mapping[str, str], object_format: str = "sha1") -> None:
        tree = self.root / f"{repository}.tree"
        tree.mkdir(parents=True)
        for name, text in files.items():
            (tree / name).write_text(text)
        self._world.spawn("sh", "-ec", f"""
            git init -q -b main --object-format={object_format}
            git add . && git -c user.name=Test -c user.email=test@example.test commit -qm First
            git clone -q --bare -c http.receivepack=true -c receive.advertisePushOptions=true \\
                -c receive.certNonceSeed=seed . {self.root / repository}.git""", cwd=tree, user=False).ok()

    def answer(self, request: Request) -> Response:
        path, _, query = request.path.partition("?")
        env = {**self._world.env, "GIT_PROJECT_ROOT": str(self.root), "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path,
               "QUERY_STRING": query, "REQUEST_METHOD": request.method, "CONTENT_LENGTH": str(len(request.body)),
               "CONTENT_TYPE": request.headers.get("Content-Type", ""),
               "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
               "GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}
        output = subprocess.run(["git", "http-backend"], env=env, input=request.body, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), headers, body

    def install(self, repository: str) -> list[str]:
        return ["git", "clone", "-q", f"https://{self.name}/{repository}.git"]
