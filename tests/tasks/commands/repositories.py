"""Git repositories in temporary folders."""

import subprocess

from tests.apps.commands import GIT


def git(folder, *arguments):
    return subprocess.run([*GIT, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def make_repo(folder, files):
    """With one commit on `main`."""
    folder.mkdir(parents=True)
    git(folder, "init", "--initial-branch=main")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Begin")
    return folder


def refs(folder, prefix="refs/depute"):
    return git(folder, "for-each-ref", "--format=%(refname)", prefix).split()


def sh(script):
    """With an identity to commit under."""
    return ["sh", "-ec", f'git() {{ command {" ".join(GIT)} "$@"; }}\n{script}']
