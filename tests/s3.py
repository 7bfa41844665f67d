"""An S3 server on loopback, which this process and those that it starts use for `s3://bucket`."""

import logging
import os
from contextlib import contextmanager
from unittest.mock import patch

import requests
from moto.server import ThreadedMotoServer

from lrn_ray.storage import _file_system, locate


@contextmanager
def s3_bucket():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",  # or the AWS client asks the cloud's metadata address
    }
    try:
        with patch.dict(os.environ, environment):
            requests.put(f"{endpoint}/bucket").raise_for_status()
            yield locate("s3://bucket")
    finally:
        _file_system.cache_clear()
        server.stop()
