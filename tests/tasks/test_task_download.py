import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pooch
import pytest
from planted_eeg import REF19, assert_planted, write_edf, write_registry

from bfm2.tasks import LOCKED_SUBJECTS, TASKS, download, load

NAMES = ["Subject00_1.edf", "Subject00_2.edf", "Subject01_1.edf"]


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A server on loopback with three MAT files, and a registry that pins them."""
    site, requests, cut_short = tmp_path / "site", [], set()
    statuses, pauses = {}, []  # What each file answers first, and the waits between.

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not (waiting := statuses.get(self.path[1:])):
                return super().do_GET()
            self.send_response(status := waiting.pop(0))
            if status == 429:
                self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(b"<!DOCTYPE html><title>Please wait</title>")

        def copyfile(self, source, destination):
            requests.append(self.path[1:])
            destination.write(source.read(999 if self.path[1:] in cut_short else -1))

        def log_message(self, *args):
            pass

    files = [
        write_edf(site / name, REF19, 200, 20, [(0, 20, int(name[10]) - 1)])
        for name in NAMES
    ]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "REGISTRY", tmp_path / "registry.tsv")
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=pauses.append))
    handler = partial(Handler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        write_registry(download.REGISTRY, "mat", files, url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(
            site=site,
            requests=requests,
            cut_short=cut_short,
            statuses=statuses,
            pauses=pauses,
        )
        server.shutdown()


def test_first_use_downloads_and_later_ones_do_not(publisher, tmp_path, monkeypatch):
    monkeypatch.setenv("BFM2_DATA", str(tmp_path / "data"))
    for _ in range(2):
        windows = load("mat", tmp_path / "out", partial=True).windows
    assert publisher.requests == NAMES
    assert [path.name for path in (tmp_path / "data/eegmat").iterdir()] == ["1.0.0"]
    assert_planted(windows, [0] * 4 + [1] * 4 + [0] * 4)


def test_an_empty_folder_is_filled(publisher, tmp_path):
    (tmp_path / "mat").mkdir()
    assert all(file.exists() for file in download.fetch("mat", tmp_path / "mat"))


@pytest.mark.parametrize("exists", [True, False])
def test_files_in_subfolders_are_placed(publisher, tmp_path, exists):
    pinned = download.REGISTRY.read_text().replace("\tSubject", "\tS001/Subject")
    download.REGISTRY.write_text(pinned)
    if exists:
        (tmp_path / "mat").mkdir()
    download.fetch("mat", tmp_path / "mat")
    assert sorted(path.name for path in (tmp_path / "mat/S001").iterdir()) == NAMES


def test_a_folder_of_other_things_is_not(publisher, tmp_path):
    (tmp_path / "mat/unzipped").mkdir(parents=True)
    with pytest.raises(FileNotFoundError, match=f"put the 3 files '{NAMES[0]}'"):
        download.fetch("mat", tmp_path / "mat")
    assert publisher.requests == []


def test_an_interrupted_download_resumes_and_is_never_used(publisher, tmp_path):
    folder = tmp_path / "mat"
    publisher.cut_short.add(NAMES[1])
    with pytest.raises(OSError, match=f"Could not download .*{NAMES[1]}"):
        download.fetch("mat", folder)
    assert not folder.exists()

    assert publisher.requests == [NAMES[0], *[NAMES[1]] * 6, NAMES[2]]

    publisher.cut_short.clear()
    publisher.requests.clear()
    for file in download.fetch("mat", folder):
        assert file.read_bytes() == (publisher.site / file.name).read_bytes()
    assert publisher.requests == [NAMES[1]]


def test_a_busy_server_is_asked_again(publisher, tmp_path):
    publisher.statuses.update({NAMES[0]: [503, 502, 200], NAMES[2]: [429]})
    assert all(file.exists() for file in download.fetch("mat", tmp_path / "mat"))
    assert publisher.pauses == [1, 2, 4, 7]


@pytest.mark.parametrize(
    ("statuses", "cause"),
    [([503] * 6, "answered 503"), ([404], "answered 404"), ([200] * 6, "a web page")],
)
def test_one_file_that_fails_is_named_and_the_rest_come(
    publisher, tmp_path, statuses, cause
):
    publisher.statuses[NAMES[0]] = list(statuses)
    with pytest.raises(OSError, match=f"{NAMES[0]} .*{cause}"):
        download.fetch("mat", tmp_path / "mat")
    assert publisher.requests == NAMES[1:]
    assert len(publisher.pauses) == len(statuses) - 1


@pytest.mark.parametrize("exists", [True, False])
def test_the_folder_may_be_a_link(publisher, tmp_path, exists):
    link, target = tmp_path / "mat", tmp_path / "disk/eeg"
    (target if exists else target.parent).mkdir(parents=True)
    link.symlink_to(target)
    publisher.statuses[NAMES[1]] = [404]
    with pytest.raises(OSError, match="404"):
        download.fetch("mat", link)
    assert not [*link.glob("*.edf")]
    download.fetch("mat", link)
    assert link.is_symlink() and sorted(publisher.requests) == NAMES
    assert sorted(path.name for path in target.parent.rglob("*")) == [*NAMES, "eeg"]


def test_a_download_with_other_bytes_is_refused(publisher, tmp_path):
    (publisher.site / NAMES[2]).write_bytes(b"a login page")
    with pytest.raises(ValueError, match=f"{NAMES[2]}.*does not match"):
        download.fetch("mat", tmp_path / "mat")
    assert not (tmp_path / "mat").exists()


def test_a_users_copy_is_verified_and_left_alone(publisher, tmp_path):
    folder = tmp_path / "data/eegmat/1.0.0"
    folder.mkdir(parents=True)
    (folder / NAMES[0]).write_bytes((publisher.site / NAMES[0]).read_bytes())
    with pytest.raises(ValueError, match=f"{NAMES[1]}(?s:.*)partial=True"):
        load("mat", tmp_path / "out", root=tmp_path / "data")
    mat = load("mat", tmp_path / "out", root=tmp_path / "data", partial=True)
    assert [file.name for file in mat.missing] == NAMES[1:]

    (folder / NAMES[1]).write_bytes(b"edited")
    with pytest.raises(ValueError, match=f"{NAMES[1]} is damaged"):
        download.fetch("mat", folder)
    assert (folder / NAMES[1]).read_bytes() == b"edited"
    assert publisher.requests == []


def test_offline_the_error_says_which_files_go_where(publisher, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
    download.REGISTRY.unlink()
    write_registry(download.REGISTRY, "mat", sorted(publisher.site.iterdir()), url)
    with pytest.raises(OSError) as error:
        load("mat", tmp_path / "out", root=tmp_path / "data")
    folder = tmp_path / "data/eegmat/1.0.0"
    assert f"3 files '{NAMES[0]}' to '{NAMES[2]}' in {folder}" in str(error.value)
    assert publisher.pauses == [1]

    publisher.site.rename(folder)  # following the advice is enough
    mat = load("mat", tmp_path / "out", root=tmp_path / "data", partial=True)
    assert len(mat.windows) == 12


def test_the_default_folder_is_the_cache(monkeypatch):
    monkeypatch.delenv("BFM2_DATA", raising=False)
    assert TASKS["mumtaz"].location(None) == pooch.os_cache("bfm2") / "mumtaz2016"


def test_the_registry_holds_everyone_and_no_copy_of_a_locked_file(tmp_path):
    pinned = {
        row["file"]: (TASKS[name].subject_of(tmp_path / row["file"]), row["checksum"])
        for name in ("mat", "mumtaz", "mi-left-right")
        for row in download.registered(name)
    }
    assert len(pinned) == 72 + 120 + 3 * 97
    assert pinned["Subject07_2.edf"][0] == "mat-07"
    assert pinned["6921959_H S15 EO.edf"][0] == "mumtaz-H15"
    assert pinned["MDD S7  EC.edf"][0] == "mumtaz-MDD7"
    locked = {digest for who, digest in pinned.values() if who in LOCKED_SUBJECTS}
    owners = {who for who, digest in pinned.values() if digest in locked}
    assert owners <= LOCKED_SUBJECTS and len(owners) == 4 + 5 + 7 + 17
