# FORWARDER
from pkgutil import resolve_name

GLUE_TASKS = resolve_name("tasks_dacbert.glue:GLUE_TASKS")
load_glue_task = resolve_name("tasks_dacbert.glue:load_glue_task")
