"""Gives each test a database of its own: a sandbox of one Tilde project."""

import os

import pymongo
import pytest

URI = os.environ.get("TILDE_URI", "mongodb://127.0.0.1:27018")
PROJECT = os.environ.get("TILDE_PROJECT", "demo")


@pytest.fixture(scope="session")
def tilde():
    with pymongo.MongoClient(URI) as client:
        yield client.admin


@pytest.fixture
def db(tilde):
    # If the test run is killed, the sandbox still expires.
    sandbox = tilde.command("tilde", "sandbox.create", project=PROJECT, ttl="15m")
    with pymongo.MongoClient(sandbox["uri"]) as client:
        yield client.get_default_database()
    tilde.command("tilde", "branch.delete", alias=sandbox["alias"])
