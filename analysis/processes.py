# FORWARDER
from base_dacbert.devices import from_all as from_all
from base_dacbert.devices import own_device as own_device
from base_dacbert.devices import refuse_launcher as refuse_launcher
