# FORWARDER
from base_dacbert.files.disk import each_once as each_once
from base_dacbert.files.disk import files_under as files_under
