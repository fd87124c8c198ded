"""Only new or changed regular files come out, within bounds, and the result names the rest."""

from tests.support.jobs import MIB, bash, contents, python, runs


@runs(
    python(
        """
        import mmap, os
        open("rewritten", "w").write("same")
        os.utime("touched")
        os.remove("removed")
        os.rename("moved", "renamed")
        stamps = os.stat("same-size")
        open("same-size", "w").write("diff")
        os.utime("same-size", ns=(stamps.st_atime_ns, stamps.st_mtime_ns))
        with open("mapped", "r+b") as file:
            mmap.mmap(file.fileno(), 0)[:1] = b"g"
        open("emptied", "w")
        open("/tmp/scratch", "w").write("elsewhere")
        import library
        """,
        files={"library.py": ""}
        | dict.fromkeys(("kept", "rewritten", "touched", "removed", "moved"), "same")
        | dict.fromkeys(("same-size", "mapped", "emptied"), "same"),
    )
)
def test_a_file_comes_back_if_its_bytes_are_new(result):
    changed = {"renamed": b"same", "same-size": b"diff", "mapped": b"game", "emptied": b""}
    assert (contents(result), result.files_omitted) == (changed, {})


NAMES = [".env", ".git/config", "a/b/c/d.txt", "two words", "-rf", "報告 é.txt", "..x", "n" * 255]


@runs(
    python(
        """
        import os, sys
        os.mkdir("empty")
        for name in sys.argv[1:]:
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            open(name, "w").write(name)
        """,
        args=NAMES,
    )
)
def test_subfolders_dot_files_and_odd_names_come_back(result):
    assert contents(result) == {name: name.encode() for name in NAMES}


@runs(python("for name in b'\\xff', 'a\\nb', 'a\\\\b', '\\x1b[2J', 'fine': open(name, 'w')"))
def test_a_name_that_is_unsafe_elsewhere_is_left_out_and_escaped(result):
    assert set(result.files) == {"fine"}
    assert set(result.files_omitted) == {"\\udcff", "a\\nb", "a\\b", "\\x1b[2J"}


@runs(bash("mkdir -p a/b; echo 1 > a/b/f; echo 2 > g; chmod 000 a/b/f a/b a g ."))
def test_modes_hide_no_file(result):
    assert (result.status, contents(result)) == ("ok", {"a/b/f": b"1\n", "g": b"2\n"})


@runs(
    bash(
        """
        ln -s /etc/passwd file-link; ln -s /etc folder-link; ln -s loop loop; mkfifo fifo
        rm input; ln -s /proc/self/environ input
        python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
        """,
        files={"input": "x"},
    )
)
def test_links_and_special_files_are_named_and_never_opened(result):
    links = dict.fromkeys(("file-link", "folder-link", "loop", "input"), "it is a symbolic link")
    special = dict.fromkeys(("fifo", "socket"), "it is not a regular file")
    assert (result.status, result.files, result.files_omitted) == ("ok", {}, links | special)


@runs(bash("truncate -s 1T huge input; truncate -s 5000 small", files={"input": "x"}))
def test_a_sparse_file_counts_by_its_apparent_size(result):
    assert contents(result) == {"small": bytes(5000)}
    assert set(result.files_omitted) == {"huge", "input"}
    assert "apparent size" in result.files_omitted["huge"]


@runs(bash("head -c 1M /dev/zero > 0; for n in {1..9}; do ln 0 $n; done", disk_mb=3))
def test_hard_links_cannot_multiply_what_comes_out(result):
    assert [file.size_bytes for file in result.files.values()] == [MIB] * 3
    assert len(result.files_omitted) == 7


@runs(bash("touch {1..5000}"))
def test_the_number_of_files_is_bounded_and_so_is_the_list_of_the_rest(result):
    assert (result.status, len(result.files), len(result.files_omitted)) == ("ok", 1000, 100)
    assert "4000" in result.message


@runs(
    python(
        """
        import os
        for level in range(1, 3000):
            if level in (32, 33): open("f", "w")
            os.mkdir("d"); os.chdir("d")
        """
    )
)
def test_depth_is_bounded(result):
    assert (result.status, set(result.files)) == ("ok", {"d/" * 31 + "f"})
    assert set(result.files_omitted) == {"d/" * 31 + "d"}


@runs(
    python(
        "import os\nfor _ in range(30): os.mkdir('d' * 250); os.chdir('d' * 250)\nopen('f', 'w')"
    )
)
def test_a_path_longer_than_the_kernel_accepts_is_left_out(result):
    assert (result.status, result.files, len(result.files_omitted)) == ("ok", {}, 1)


@runs(
    python(
        "open('out', 'wb').write(open('d/in', 'rb').read()[::-1])",
        files={"d/in": bytes(range(256)) * 4097},
    )
)
def test_bytes_go_in_and_out_unchanged(result):
    assert contents(result) == {"out": (bytes(range(256)) * 4097)[::-1]}
