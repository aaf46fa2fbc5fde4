"""The messages of Caffe's files."""

from . import caffe_pb2

__all__ = ["caffe_pb2"]
