"""`rldoctor run`: start the job, stay out of its way, and say why it hangs, learns nothing or died."""

from .supervisor import Exit
from .watcher import Wishes, watch

__all__ = ["Exit", "Wishes", "watch"]
