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


class S3Server:
    """SeaweedFS on loopback. Its administrator's first write to a bucket makes that bucket."""

    def __init__(self, folder):
        weed = shutil.which("weed", path=f"{sys.prefix}/tools/bin:{os.environ['PATH']}")
        if not weed:
            missing("SeaweedFS is not installed; get conda-forge's seaweedfs.")
        flags = [
            f"-{part}.port{end}"
            for part in ("master", "volume", "filer", "s3")
            for end in ("", ".grpc")
        ]
        ports = {flag: free_port() for flag in flags}
        identity = {"name": "test", "actions": ["Admin", "Read", "List", "Write"]}
        identity["credentials"] = [{"accessKey": _KEY, "secretKey": _SECRET}]
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_REGION": "us-east-1",
        }
        argv = [
            *(weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"),
            *("-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
            *("-volume.minFreeSpace=0", "-filer.localSocket=filer", "-s3.localSocket=s3"),
            *(f"{flag}={port}" for flag, port in ports.items()),
        ]
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(argv, cwd=folder, stdout=log, stderr=log)
        self.bucket = S3Store(
            "blobs",
            config={name.lower(): value for name, value in self.variables.items()},
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        try:
            eventually(self._takes_writes, 90)
        except BaseException:
            self.kill()
            raise

    def keys(self, prefix):
        return [each["path"] for each in self.bucket.list(prefix).collect()]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _takes_writes(self):
        with suppress(BaseError, OSError):
            return bool(self.bucket.put("ready", b"yes"))
