"""Importing this registers the package with GraphGym: the config group
``cold``, the dataset format ``cold``, and the networks ``cocomg`` and
``ntsformer``. Needs the ``graphgym`` extra.
"""

from . import config, loader, network

__all__ = ['config', 'loader', 'network']
