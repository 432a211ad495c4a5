# FORWARDER
from base_dacbert.files.storage import checksum_path as checksum_path
from base_dacbert.files.storage import is_whole as is_whole
from base_dacbert.files.storage import keep_checksum as keep_checksum
from base_dacbert.files.storage import new_entry as new_entry
