import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress

from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support.waiting import eventually, free_port, missing

_KEY, _SECRET = "test-key", "test-secret"


def server_command(folder, ports, bind="127.0.0.1"):
    """SeaweedFS, to be started in `folder`. Its administrator's first write makes a bucket."""
    weed = shutil.which("weed", path=f"{sys.prefix}/tools/bin:{os.environ['PATH']}")
    if not weed:
        missing("SeaweedFS is not installed; get conda-forge's seaweedfs.")
    identity = {"name": "test", "actions": ["Admin", "Read", "List", "Write"]}
    identity["credentials"] = [{"accessKey": _KEY, "secretKey": _SECRET}]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    return [
        *(weed, "server", "-s3", "-ip=127.0.0.1", f"-ip.bind={bind}", "-dir=."),
        *("-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
        *("-volume.minFreeSpace=0", "-filer.localSocket=filer", "-s3.localSocket=s3"),
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]


def aws_variables(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
        "AWS_REGION": "us-east-1",
    }


class Bucket:
    """The bucket `blobs` of a server on loopback."""

    def __init__(self, port):
        self.variables = aws_variables(f"http://127.0.0.1:{port}")
        self.bucket = S3Store(
            "blobs",
            config={name.lower(): value for name, value in self.variables.items()},
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def keys(self, prefix):
        return [each["path"] for each in self.bucket.list(prefix).collect()]

    def takes_writes(self):
        with suppress(BaseError, OSError):
            return bool(self.bucket.put("ready", b"yes"))


class S3Server(Bucket):
    def __init__(self, folder):
        parts = ("master", "volume", "filer", "s3")
        ports = {f"-{part}.port{end}": free_port() for part in parts for end in ("", ".grpc")}
        super().__init__(ports["-s3.port"])
        argv = server_command(folder, ports)
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(argv, cwd=folder, stdout=log, stderr=log)
        try:
            eventually(self.takes_writes, 90)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()
