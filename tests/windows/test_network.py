"""Indexes under Windows' Python, in Wine: the registry's proxy, and a channel's mapped file."""

from tests.support import wine
from tests.support.indexes import serve

# Wine's registry is shared by all tests, so this process is shown a key of its own.
REGISTRY = r"""
import sys, uuid, winreg
from dataclasses import replace
from libshim.host import Host
from libshim.net.session import Network

url, proxy = sys.argv[1:]
name, real_open = rf"Software\{uuid.uuid4()}", winreg.OpenKey
key = winreg.CreateKey(winreg.HKEY_CURRENT_USER, name)
winreg.OpenKey = lambda root, path, *rest: real_open(
    root, name if path.endswith("Internet Settings") else path, *rest
)

def get(path, **variables):
    Network(replace(Host.current(), variables=variables)).session_for(url).get(url + path)

winreg.SetValueEx(key, "ProxyServer", 0, winreg.REG_SZ, proxy)
winreg.SetValueEx(key, "ProxyEnable", 0, winreg.REG_DWORD, 0)
get("/off")
winreg.SetValueEx(key, "ProxyEnable", 0, winreg.REG_DWORD, 1)
get("/on")
get("/variable", NO_PROXY="*")
winreg.SetValueEx(key, "ProxyOverride", 0, winreg.REG_SZ, "example.org;127.*")
get("/exempt")
winreg.DeleteKey(winreg.HKEY_CURRENT_USER, name)
"""

CHANNEL = """
import sys
from dataclasses import replace
from libshim.host import Host
from libshim.net.conda import Mirrors, Platform, IndexReader, conda_channels
from libshim.net.session import Network

host = replace(Host.current(), variables={"LOCALAPPDATA": "."})
for place in sys.argv[1:]:
    reader = IndexReader(Network(host))
    (channel,) = conda_channels(Platform("windows", "x86_64"), host, Mirrors((place,)), reader)
    print(*[file.version for file in channel.list_files("toy")])
"""


def test_the_proxy_in_the_registry_is_used(tmp_path, tool):
    (tmp_path / "ask.py").write_text(REGISTRY)
    with serve(tmp_path / "a") as server, serve(tmp_path / "b") as proxy:
        done = wine.run(tool, "ask.py", server.url, proxy.url.removeprefix("http://"), cwd=tmp_path)
    assert proxy.paths() == [f"{server.url}/on"], done.stderr
    assert server.paths() == ["/off", "/variable", "/exempt"], done.stderr


def test_a_large_channel_is_cached_and_nothing_else_is_left(tmp_path, tool):
    (tmp_path / "ask.py").write_text(CHANNEL)
    with serve(tmp_path / "server") as server:
        index = server.add_conda("toy", "1.0", subdir="win-64").with_name("repodata.json")
        index.write_text(index.read_text() + " " * (5 << 20))
        places = (server.channel_url, server.channel_url, index.parents[1])
        done = wine.run(tool, "ask.py", *places, cwd=tmp_path)
    assert done.stdout.splitlines() == ["1.0"] * 3, done.stderr
    assert server.paths().count("/conda-forge/win-64/repodata.json.zst") == 1
    assert [path.suffix for path in (tmp_path / "libshim/Cache/repodata").iterdir()] == [".json"]
