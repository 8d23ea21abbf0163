"""Moved."""

from ..module_paths import file_of, in_standard_library, installed_name, is_installed, module_files

__all__ = ["file_of", "in_standard_library", "installed_name", "is_installed", "module_files"]
