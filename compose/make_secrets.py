#!/usr/bin/env python3
"""Make the passwords, tokens and certificates that compose.yaml mounts, in secrets/ beside it.

What exists is kept. A certificate is issued again when its names change or it has a month left.
"""

import argparse
import base64
import hashlib
import ipaddress
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

# Only its owner may enter this folder. Each container mounts one folder inside it, whose files
# are readable by all, since the containers' users differ and only root could hand files to them.
ROOT = Path(__file__).resolve().parent / "secrets"
ORIGINALS = ROOT / "originals"
NODES = ROOT / "nodes"
BROKER_ACCOUNTS = {"rackloop-agent": "mqtt-agent.password", "rackloop-health": "health.password"}


def write(path: Path, text: str) -> None:
    if path.exists() and path.read_text() == text:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text)
    draft.replace(path)


def secret(path: Path) -> str:
    if not path.exists():
        write(path, secrets.token_hex(24))
    return path.read_text().strip()


def openssl(*arguments: object, given: str = "") -> str:
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def lasts_a_month(certificate: Path) -> bool:
    command = ["openssl", "x509", "-in", certificate, "-checkend", str(30 * 86400)]
    return subprocess.run(command, capture_output=True).returncode == 0


def certify(name: str, days: int, *extensions: str) -> None:
    """Keep NAME.key and NAME.pem up to date. The name `ca` signs itself, and all others."""
    key, certificate, record = (ORIGINALS / f"{name}.{end}" for end in ("key", "pem", "ext"))
    if not key.exists():
        write(key, openssl("genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256"))
        certificate.unlink(missing_ok=True)
    lines = ["subjectKeyIdentifier=hash", *extensions]
    signer = ["-signkey", key]
    if name != "ca":
        signer = ["-CA", ORIGINALS / "ca.pem", "-CAkey", ORIGINALS / "ca.key"]
        # So that a new authority changes the record.
        lines.append(f"# {hashlib.sha256((ORIGINALS / 'ca.pem').read_bytes()).hexdigest()}")
    wanted = "\n".join(lines) + "\n"
    if not record.exists() or record.read_text() != wanted:
        certificate.unlink(missing_ok=True)
        write(record, wanted)
    if not lasts_a_month(certificate):
        request = openssl("req", "-new", "-key", key, "-subj", f"/CN=rackloop {name}")
        options = ["-days", days, "-set_serial", secrets.randbits(127), "-extfile", record]
        write(certificate, openssl("x509", "-req", "-sha256", *signer, *options, given=request))


def certify_server(name: str, *hosts: str) -> None:
    names = sorted(set(map(alternative_name, ["localhost", "127.0.0.1", *hosts])))
    usage = ["extendedKeyUsage=serverAuth", "authorityKeyIdentifier=keyid"]
    certify(name, 825, f"subjectAltName={','.join(names)}", *usage)  # macOS takes no more days


def alternative_name(host: str) -> str:
    try:
        return f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"


def broker_login(user: str, password: str) -> str:
    """A line as mosquitto_passwd writes it, which the host may not have."""
    # The same at each run. A random password needs neither an unguessable salt nor many rounds.
    salt = hashlib.sha256(user.encode()).digest()[:12]
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, 101)
    return f"{user}:$7$101${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}\n"


def hand_out(folder: Path, *names: str) -> None:
    for name in names:
        if name.endswith((".password", ".token")):
            secret(ORIGINALS / name)
        write(folder / name, (ORIGINALS / name).read_text())


def make_certificates(new_names: list[str]) -> None:
    listed = ORIGINALS / "names"
    names = {*(listed.read_text().split() if listed.exists() else ()), *new_names}
    write(listed, "".join(f"{name}\n" for name in sorted(names)))
    certify("ca", 7300, "basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")
    certify_server("cassandra", "cassandra")
    certify_server("broker", "mosquitto", *names)
    certify_server("agent", "agent", "agent1", "agent2", *names)


def make_broker_accounts(new_nodes: list[str]) -> None:
    for node in new_nodes:
        (NODES / node).mkdir(parents=True, exist_ok=True)
    passwords = {user: secret(ORIGINALS / file) for user, file in BROKER_ACCOUNTS.items()}
    for folder in sorted(NODES.iterdir()):
        passwords[folder.name] = secret(folder / "mqtt.password")
        hand_out(folder, "ca.pem")
    write(ROOT / "mosquitto/passwords", "".join(map(broker_login, passwords, passwords.values())))
    health = f"-u rackloop-health\n-P {passwords['rackloop-health']}\n"
    write(ROOT / "mosquitto/mosquitto_sub", health)


def fill_mounted_folders(host: str) -> None:
    keystore = [(ORIGINALS / f"cassandra.{end}").read_text() for end in ("key", "pem")]
    write(ROOT / "cassandra/keystore.pem", "".join(keystore))
    write(ROOT / "pusher/mqtt.password", secret(NODES / host / "mqtt.password"))
    write(ROOT / "mail/logins", f"admin:{secret(ORIGINALS / 'mail.password')}\n")
    write(ROOT / "owner.env", f"RACKLOOP_TOKEN={secret(ORIGINALS / 'owner.token')}\n")
    copies = {
        "agent": "ca.pem agent.pem agent.key mqtt-agent.password cassandra-agent.password "
        "grafana.token",
        "cassandra": "ca.pem",
        "cassandra-setup": "ca.pem cassandra-superuser.password cassandra-agent.password",
        "grafana": "ca.pem grafana.token grafana-admin.password grafana-encryption.password",
        "mosquitto": "broker.pem broker.key",
        "pusher": "ca.pem",
    }
    for folder, names in copies.items():
        hand_out(ROOT / folder, *names.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", nargs="*", metavar="NODE", help="a pusher that needs an account")
    parser.add_argument(
        "--name", action="append", default=[], help="a further name or address of this machine"
    )
    arguments = parser.parse_args()
    for name in arguments.name:
        if not re.fullmatch(r"[\w:][\w.:-]*", name, re.ASCII):
            parser.error(f"{name!r} is neither a host name nor an address")
    for node in arguments.nodes:
        if node in BROKER_ACCOUNTS or not re.fullmatch(r"\w[\w.-]*", node, re.ASCII):
            parser.error(f"{node!r} cannot be a node's name")
    if not shutil.which("openssl"):
        sys.exit("make_secrets.py needs the openssl command")

    os.umask(0o022)
    ROOT.mkdir(mode=0o700, exist_ok=True)
    ROOT.chmod(0o700)
    host = socket.gethostname().partition(".")[0]
    make_certificates([socket.gethostname(), host, *arguments.name])
    make_broker_accounts([host, *arguments.nodes])
    fill_mounted_folders(host)
    print(f"The secrets are in {ROOT}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"openssl failed: {error.stderr.strip()}")
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
