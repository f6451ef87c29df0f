# tools/docs builds this. tools/src/docs/ supplies the pages, their order and the API reference.
site_name: minigluon
docs_dir: ..
site_dir: ../../build/manual
strict: true
use_directory_urls: false  # So that the pages open from disk, without a server.
theme:
  name: readthedocs
  highlightjs: false  # It would come from the network.
  navigation_depth: 3
markdown_extensions:
  - attr_list
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks:
  - ../../tools/src/docs/pages.py
