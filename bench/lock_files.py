"""Made-up lock files in each format, with as much in an entry as a usual package has."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass

URL = "https://registry.bench.test"
PLATFORMS = ("macosx_11_0_arm64", "manylinux_2_28_aarch64", "manylinux_2_28_x86_64", "musllinux_1_2_x86_64",
             "win_amd64")


@dataclass(frozen=True)
class Package:
    number: int

    @property
    def name(self) -> str:
        return f"some-package-{self.number}"

    @property
    def scoped(self) -> str:
        return f"@scope-{self.number % 100}/{self.name}" if self.number % 3 == 0 else self.name

    @property
    def version(self) -> str:
        return f"{self.number % 9}.{self.number % 23}.{self.number % 7}"

    @property
    def needs(self) -> list["Package"]:
        return [Package(self.number // divisor) for divisor in (2, 3) if self.number > 5]

    @property
    def tarball(self) -> str:
        return f"{URL}/{self.scoped}/-/{self.name}-{self.version}.tgz"

    @property
    def integrity(self) -> str:
        return "sha512-" + base64.b64encode(hashlib.sha512(self.name.encode()).digest()).decode()

    @property
    def files(self) -> list[str]:
        """An sdist and a wheel; one Python package in ten has compiled wheels, for 4 Pythons on 5 platforms."""
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        tags = [f"cp3{minor}-cp3{minor}-{platform}" for minor in range(11, 15) for platform in PLATFORMS]
        return [f"{stem}.tar.gz", *(f"{stem}-{tag}.whl" for tag in (["py3-none-any"] if self.number % 10 else tags))]


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def link(file: str) -> str:
    digest = sha256(f"path of {file}")
    return f"{URL}/packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/{file}"


def lines(each: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in each)


def npm(packages: list[Package]) -> str:
    entries = {f"node_modules/{p.scoped}": {
        "version": p.version, "resolved": p.tarball, "integrity": p.integrity, "dev": True, "license": "MIT",
        "dependencies": {n.scoped: f"^{n.version}" for n in p.needs}, "engines": {"node": ">=18"}} for p in packages}
    return json.dumps({"name": "mine", "lockfileVersion": 3, "packages": {"": {"name": "mine"}, **entries}}, indent=2)


def pnpm(packages: list[Package]) -> str:
    return ("lockfileVersion: '9.0'\n\nimporters:\n\n  .: {}\n\npackages:\n\n"
            + lines(f"  '{p.scoped}@{p.version}':\n    resolution: {{integrity: {p.integrity}}}\n"
                    "    engines: {node: '>=18'}\n" for p in packages)
            + "snapshots:\n\n"
            + lines(f"  '{p.scoped}@{p.version}':" + ("\n    dependencies:\n" if p.needs else " {}\n")
                    + lines(f"      '{n.scoped}': {n.version}" for n in p.needs) for p in packages))


def yarn_1(packages: list[Package]) -> str:
    return "# yarn lockfile v1\n\n\n" + lines(
        f'"{p.scoped}@^{p.version}":\n  version "{p.version}"\n  resolved "{p.tarball}#{sha256(p.name)[:40]}"\n'
        f"  integrity {p.integrity}\n" + "  dependencies:\n" * bool(p.needs)
        + lines(f'    "{n.scoped}" "^{n.version}"' for n in p.needs) for p in packages)


def yarn_2(packages: list[Package]) -> str:
    own = '"mine@workspace:.":\n  version: 0.0.0-use.local\n  resolution: "mine@workspace:."\n  linkType: soft\n'
    return f"__metadata:\n  version: 8\n  cacheKey: 10c0\n\n{own}\n" + lines(
        f'"{p.scoped}@npm:^{p.version}":\n  version: {p.version}\n  resolution: "{p.scoped}@npm:{p.version}"\n'
        + "  dependencies:\n" * bool(p.needs) + lines(f'    "{n.scoped}": "npm:^{n.version}"' for n in p.needs)
        + f"  checksum: 10c0/{sha256(p.name) * 2}\n  languageName: node\n  linkType: hard\n" for p in packages)


def bun(packages: list[Package]) -> str:
    return '{\n  "lockfileVersion": 1,\n  "workspaces": {"": {"name": "mine"}},\n  "packages": {\n' + lines(
        f'    "{p.scoped}": ' + json.dumps([f"{p.scoped}@{p.version}", "", {
            "dependencies": {n.scoped: f"^{n.version}" for n in p.needs}}, p.integrity]) + ",\n"
        for p in packages) + "  }\n}\n"


def requirements(packages: list[Package]) -> str:
    return lines(f"{p.name}=={p.version}" + "".join(f" \\\n    --hash=sha256:{sha256(file)}" for file in p.files)
                 + "\n    # via -r requirements.in" for p in packages)


def _with_files(package: Package, digest: str) -> str:
    sdist, *wheels = (f'{{ url = "{link(file)}", {digest % sha256(file)}, size = 123456, '
                      'upload-time = "2025-01-02T03:04:05.678Z" }' for file in package.files)
    return f"sdist = {sdist}\nwheels = [\n" + lines(f"    {wheel}," for wheel in wheels) + "]\n"


def uv(packages: list[Package]) -> str:
    return 'version = 1\nrevision = 3\nrequires-python = ">=3.11"\n\n' + lines(
        f'[[package]]\nname = "{p.name}"\nversion = "{p.version}"\nsource = {{ registry = "{URL}/simple" }}\n'
        + "dependencies = [\n" + lines(f'    {{ name = "{n.name}" }},' for n in p.needs) + "]\n"
        + _with_files(p, 'hash = "sha256:%s"') for p in packages)


def pylock(packages: list[Package]) -> str:
    return 'lock-version = "1.0"\ncreated-by = "uv"\n\n' + lines(
        f'[[packages]]\nname = "{p.name}"\nversion = "{p.version}"\n' + _with_files(p, 'hashes = { sha256 = "%s" }')
        for p in packages)


def poetry(packages: list[Package]) -> str:
    return lines(
        f'[[package]]\nname = "{p.name}"\nversion = "{p.version}"\ndescription = "Does one thing, in a usual way"\n'
        'optional = false\npython-versions = ">=3.9"\ngroups = ["main"]\nfiles = [\n'
        + lines(f'    {{file = "{file}", hash = "sha256:{sha256(file)}"}},' for file in p.files)
        + "]\n\n[package.dependencies]\n" + lines(f'{n.name} = ">={n.version}"' for n in p.needs) for p in packages
    ) + f'[metadata]\nlock-version = "2.1"\npython-versions = ">=3.11"\ncontent-hash = "{sha256("")}"\n'


def cargo(packages: list[Package]) -> str:
    return "version = 4\n\n" + lines(
        f'[[package]]\nname = "{p.name}"\nversion = "{p.version}"\n'
        f'source = "registry+https://github.com/rust-lang/crates.io-index"\nchecksum = "{sha256(p.name)}"\n'
        + "dependencies = [\n" + lines(f' "{n.name}",' for n in p.needs) + "]\n" for p in packages)


def go(packages: list[Package]) -> str:
    return lines(f"example.test/owner/{p.name} v1.{p.number % 23}.0{part} h1:"
                 + base64.b64encode(bytes.fromhex(sha256(p.name + part))).decode()
                 for p in packages for part in ("", "/go.mod"))


# Each format's file name, preset and writer
FORMATS: dict[str, tuple[str, str, Callable[[list[Package]], str]]] = {
    "npm": ("package-lock.json", "npm", npm),
    "pnpm": ("pnpm-lock.yaml", "npm", pnpm),
    "Yarn 1": ("yarn.lock", "npm", yarn_1),
    "Yarn 2+": ("yarn.lock", "npm", yarn_2),
    "bun": ("bun.lock", "npm", bun),
    "Hashed requirements": ("requirements.txt", "pypi", requirements),
    "uv": ("uv.lock", "pypi", uv),
    "pylock.toml": ("pylock.toml", "pypi", pylock),
    "Poetry": ("poetry.lock", "pypi", poetry),
    "Cargo": ("Cargo.lock", "cargo", cargo),
    "Go": ("go.sum", "go", go),
}
