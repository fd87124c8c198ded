"""A CNI plugin that stands in for a network plugin which enforces NetworkPolicy.

It reads the real policies, but applies them coarsely and only as a pod starts: a pod that some
policy isolates, and that none gives an egress rule, can open no connection. In a namespace whose
name ends in `-unenforced` it does nothing, like the many clusters that accept and ignore a policy.
"""

import http.client
import json
import os
import ssl
import subprocess
import sys

DROP = """
table inet isolated {
    chain sent {
        type filter hook output priority 0
        oifname != "lo" ct state != established drop
    }
}
"""


def get(state, path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(f"{state}/cert.pem")
    context.load_cert_chain(f"{state}/cert.pem", f"{state}/key.pem")
    connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=context, timeout=30)
    connection.request("GET", path)
    return json.load(connection.getresponse())


def is_cut_off(state, namespace, name):
    pod = get(state, f"/api/v1/namespaces/{namespace}/pods/{name}")
    labels = pod["metadata"].get("labels", {})
    found = get(state, f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies")
    policies = [
        spec
        for spec in (each["spec"] for each in found["items"])
        if "Egress" in spec["policyTypes"]
        and spec["podSelector"].get("matchLabels", {}).items() <= labels.items()
    ]
    return bool(policies) and not any(spec.get("egress") for spec in policies)


def main():
    if os.environ["CNI_COMMAND"] == "VERSION":
        print(json.dumps({"cniVersion": "0.4.0", "supportedVersions": ["0.4.0"]}))
        return
    config = json.load(sys.stdin)
    arguments = dict(each.split("=", 1) for each in os.environ["CNI_ARGS"].split(";"))
    namespace, name = arguments["K8S_POD_NAMESPACE"], arguments["K8S_POD_NAME"]
    if not namespace.endswith("-unenforced") and is_cut_off(config["state"], namespace, name):
        inside = ["nsenter", f"--net={os.environ['CNI_NETNS']}"]
        subprocess.run([*inside, "nft", "-f", "-"], input=DROP, text=True, check=True)
    print(json.dumps(config["prevResult"]))


if __name__ == "__main__":
    main()
