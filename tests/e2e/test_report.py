"""What `report` makes of the records of --lock: the reviewer's page, and the SBOM."""

import json
import re
import shlex
from html.parser import HTMLParser
from typing import Any
from uuid import UUID

from world import World
from world.registries import NpmRegistry

SHA512, SHA256 = "ab" * 64, "cd" * 32
HOSTILE = "</code><script>alert(1)</script> `x` | [a](http://a.test) \"\\\n# x \x1b[2J\u202e"


def record(**fields: Any) -> dict[str, Any]:
    return {"v": 1, "time": "2026-01-02T03:04:05.000Z", "layer": "http", "verdict": "allow", "reason": "allowed",
            "name": "npm.example.test", "port": 443, "method": "GET", "path": "/a.tgz", **fields}


def fetched(package: str, digest: str = "", **fields: Any) -> dict[str, Any]:
    usual = {"content": "file", "whole": True, "verified": bool(digest), "digest": digest, "size": 1024}
    return record(reason="fetched", package=package, **usual | fields)


def block(reason: str, **fields: Any) -> dict[str, Any]:
    return record(verdict="deny", reason=reason, **fields)


def report(world: World, flag: str, *records: dict[str, Any]) -> str:
    log = "".join(json.dumps(each) + "\n" for each in records)
    return world.namegate("report", *flag.split(), "-", input=log).ok()


def sbom(world: World, *records: dict[str, Any]) -> Any:
    return json.loads(report(world, "--sbom", *records))


def properties(owner: Any, name: str) -> list[str]:
    return [each["value"] for each in owner["properties"] if each["name"] == f"namegate:{name}"]


RUN = [
    fetched("pkg:npm/%40acme/ui@1.0.0", f"sha512:{SHA512}", path="/@acme/ui/-/ui-1.0.0.tgz", count=2),
    fetched("pkg:npm/only-listed", content="metadata"),
    fetched("pkg:golang/example.test/mod@v1.0.0%2Bincompatible", name="go.example.test", port=8443, path="/m od%.zip"),
    fetched("pkg:pypi/two@2", f"sha256:{SHA256}", path="/two.whl"),
    fetched("pkg:pypi/two@2", f"sha256:{SHA256[::-1]}", path="/two.tar.gz"),
    fetched("pkg:cargo/cut@3.0.0", whole=False),
    fetched("pkg:npm/swapped@1.0.0", whole=False),
    fetched("pkg:npm/swapped@1.0.0", f"sha512:{SHA512}"),
    block("not_in_lock", package="pkg:npm/left-pad@1.3.0", program="node", count=9),
    block("not_in_lock", method="POST", path="/-/npm/v1/security/audits/quick", quiet=True),
    block("hash_mismatch", package="pkg:npm/swapped@1.0.0", program="node"),
    record(method="", bytes_sent=100, bytes_received=9000),
    record(name="api.example.test", method="", bytes_sent=1, bytes_received=2),
]


def test_the_sbom_has_each_package_whose_file_crossed(world: World) -> None:
    made = sbom(world, *RUN)
    assert (made["bomFormat"], made["specVersion"], UUID(made["serialNumber"]).version) == ("CycloneDX", "1.6", 4)
    cut, module, scoped, swapped, two = made["components"]
    assert scoped == {
        "type": "library", "bom-ref": "package-3", "group": "@acme", "name": "ui", "version": "1.0.0",
        "purl": "pkg:npm/%40acme/ui@1.0.0", "hashes": [{"alg": "SHA-512", "content": SHA512}],
        "externalReferences": [{"type": "distribution", "url": "https://npm.example.test/@acme/ui/-/ui-1.0.0.tgz",
                                "comment": "verified", "hashes": [{"alg": "SHA-512", "content": SHA512}]}],
        "properties": [{"name": "namegate:check", "value": "verified"}]}
    assert (module["name"], module["version"]) == ("example.test/mod", "v1.0.0+incompatible")
    assert module["externalReferences"][0]["url"] == "//go.example.test:8443/m%20od%25.zip"
    assert [(properties(each, "check"), "hashes" in each) for each in (cut, module, swapped, two)] == [
        (["cut off"], False), (["not verified"], False), (["hash mismatch"], False), (["verified"], False)]
    assert {each["hashes"][0]["content"] for each in two["externalReferences"]} == {SHA256, SHA256[::-1]}
    assert properties(made["metadata"], "hash_mismatch") == ["pkg:npm/swapped@1.0.0"]
    assert properties(made["metadata"], "other_host") == ["api.example.test:443"]
    assert made["compositions"] == [{"aggregate": "unknown"}] and properties(made["metadata"], "gap") == []


def test_the_sbom_says_what_it_may_lack(world: World) -> None:
    for records, gap in (([record()], "no record of --lock"), ([RUN[0], record(reason="records_lost")], "lost"),
                         ([RUN[0], {"v": 2}], "Unreadable")):
        made = sbom(world, *records)
        said, = properties(made["metadata"], "gap")
        assert made["compositions"] == [{"aggregate": "incomplete"}]
        assert gap in said and said in world.processes[-1].stderr
    assert world.namegate("report", "--sbom", "--json", "/dev/null").status == 2


def test_a_hash_counts_only_if_it_is_well_formed_and_the_file_was_verified(world: World) -> None:
    good = f"sha256:{SHA256}"
    made = sbom(world, fetched("pkg:npm/a@1", good, verified=False), fetched("pkg:npm/b@1", good, whole=False),
                fetched("pkg:npm/c@1", good[:-1] + '"'), fetched("pkg:npm/d@1", f"sha512:{SHA256}"))
    assert len(made["components"]) == 4 and "hashes" not in str(made)


def test_blocks_come_first_and_a_mismatch_before_all(world: World) -> None:
    for flag in ("", "--markdown", "--html"):
        text = report(world, flag, *RUN)
        places = [text.index(words) for words in (
            "1 package did not match", "npm:swapped@1.0.0 from", "npm:left-pad@1.3.0 from npm.example.test:443",
            "--lock-extra npm:left-pad@1.3.0", "5 fetched, 8.0 KiB (1 hash mismatch, 1 cut off, 1 not verified, 2 v",
            "cargo:cut@3.0.0", "npm:@acme/ui@1.0.0", "Hosts", "Quiet blocks")]
        assert places == sorted(places)
        assert "2 flows, 101 B sent, 8.8 KiB received, 10 blocks" in text
        assert text.count("--lock-extra") == 1 and "--allow " not in text and "[[rule]]" not in text
    assert "Nothing was blocked." in report(world, "", RUN[0])
    assert "Nothing was" not in report(world, "", RUN[0], record(reason="records_lost"))
    assert "did not match" in report(world, "", block("hash_mismatch", quiet=True))


def test_a_real_run_is_reported_and_its_fix_works(world: World) -> None:
    npm = NpmRegistry(world)
    for name in ("@s/good", "swapped", "stray"):
        npm.add(name)
    good, stray = (json.loads(npm.documents[page])["versions"]["1.0.0"]["dist"] for page in ("/@s%2fgood", "/stray"))
    urls = {"@s/good": good["tarball"], "swapped": stray["tarball"].replace("stray", "swapped")}
    world.write("package-lock.json", json.dumps({"lockfileVersion": 3, "packages": {
        f"node_modules/{name}": {"version": "1.0.0", "resolved": url, "integrity": good["integrity"]}
        for name, url in urls.items()}}))
    options = ["--preset", f"npm=https://{npm.name}/", "--lock", "package-lock.json"]
    log = world.run("curl", "-s", *urls.values(), stray["tarball"], options=options).log
    assert [(each["purl"], *properties(each, "check")) for each in sbom(world, *log)["components"]] == [
        ("pkg:npm/%40s/good@1.0.0", "verified"), ("pkg:npm/swapped@1.0.0", "hash mismatch")]
    mismatch, refused = json.loads(report(world, "--json", *log))["blocks"]
    assert (mismatch["reason"], refused["program"]) == ("hash_mismatch", "curl")
    flag = shlex.split(refused["fix"].removeprefix("to allow it:"))
    world.run("curl", "-fsS", stray["tarball"], options=[*options, *flag]).ok()


def test_a_fetch_is_not_counted_as_a_second_request(world: World) -> None:
    records = record(secret="TOKEN"), fetched("pkg:npm/a@1", secret="TOKEN", count=3)
    made = json.loads(report(world, "--json", *records))
    assert made["secrets"] == [{"secret": "TOKEN", "host": "npm.example.test", "requests": 1}]
    assert made["downloads"] == [{"package": "pkg:npm/a@1", "host": "npm.example.test", "port": "443", "path": "/a.tgz",
                                  "check": "not verified", "digest": "", "count": 3, "bytes": 3072}]
    assert ": 1 allowed, 0 blocked" in report(world, "--html", *records)


def test_a_fix_is_one_safe_word_for_the_package_or_none(world: World) -> None:
    words = {"pkg:npm/%40s/a@1.0.0": "npm:@s/a@1.0.0", "pkg:pypi/a@1%212": "'pypi:a@1!2'", "pkg:pypi/a": "pypi:a",
             "pkg:cargo/a": "cargo:a@VERSION", "pkg:golang/a.test/B@v1.0.0%2Bx": "go:a.test/B@v1.0.0+x"}
    none = ["pkg:npm/%24%28id%29@1", "pkg:npm/a@1%3Bid", "pkg:npm/a%20--allow", "pkg:npm/a%27", "pkg:npm/a%401", "",
            "pkg:gem/a@1", "pkg:npm/a%0Aid", "pkg:npm/a@1%", "pkg:npm/" + "a" * 5000, "left-pad"]
    others = [block("not_in_lock", package="pkg:npm/published@1", method="PUT"),
              block("private_address", name="$(id)", address="10.0.0.1"), block("not_pinned", name="a;id"),
              block("private_address", rule="a:$(id)", address="10.0.0.1")]
    made = json.loads(report(world, "--json", *others, *(
        block("not_in_lock", package=each, detail="to allow it: --lock-extra $(id)") for each in [*words, *none])))
    flags = {each["package"]: each["fix"] for each in made["blocks"] if "--" in each["fix"]}
    assert flags == {package: f"to allow it: --lock-extra {word}" for package, word in words.items()}
    assert made["rules"] == "" and all(len(shlex.split(word)) == 1 for word in words.values())


def test_whatever_a_log_holds_stays_text(world: World) -> None:
    hostile = dict.fromkeys(["name", "reason", "layer", "method", "path", "secret", "program", "detail"], HOSTILE)
    encoded = "pkg:npm/" + "".join(f"%{ord(c):02x}" for c in HOSTILE.split("\n")[0])
    records = [record(**hostile, bytes_sent=1, bytes_received=1), block(**hostile), block("denied", rule=HOSTILE),
               record(reason="note", detail=HOSTILE), block("hash_mismatch", package=HOSTILE, program=HOSTILE),
               block("not_in_lock", package=encoded), fetched(encoded), fetched(HOSTILE, name=HOSTILE, path=HOSTILE)]
    text, markdown, page = (report(world, flag, *records) for flag in ("", "--markdown", "--html"))
    assert all(re.fullmatch("[ -~\n]*", each) and "\n# x" not in each for each in (text, markdown, page))
    prose = re.sub("`[^`\n]*`", "", markdown)
    assert "alert" in markdown and "alert" not in prose and "[" not in prose
    for table in markdown.split("###")[1:]:
        assert len({line.count("|") for line in table.splitlines() if line.startswith("|")}) == 1

    class Tags(HTMLParser):
        seen: set[str] = set()

        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            self.seen.update([tag, *(name for name, _ in attrs)])

    Tags().feed(page)
    assert "rect" in Tags.seen and not Tags.seen & {"script", "src", "href"} and "alert(1)" in page
    unnamed, named = sbom(world, *records)["components"]
    assert "purl" not in unnamed and re.fullmatch(r"https://[\w%./()':-]+", unnamed["externalReferences"][0]["url"])
    assert named["purl"] == encoded


def test_a_flood_cannot_make_a_job_summary_too_large_to_show(world: World) -> None:
    flood = [block("request_not_allowed", path=f"/{number}" + "a" * 1000, count=2) for number in range(500)]
    markdown = report(world, "--markdown", *flood, block("hash_mismatch", package="pkg:npm/swapped@1"))
    assert len(markdown) < 100 << 10 and markdown.count("more; --json has all") == 2 and "npm:swapped@1" in markdown
