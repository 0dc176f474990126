"""What a framework's reader is written with."""

from typing import TYPE_CHECKING

from ..core.lazy import on_first_use

if TYPE_CHECKING:
    from ..job.command import Launch
    from ..job.flags import Flag, Flags, as_boolean, as_integer, as_number, converted, flag_name, word_value
    from ..job.launchers import accelerate, torchrun
    from ..job.launchers.base import Context, with_variables
    from ..job.pieces import HOLE, with_holes
    from ..job.reading.base import (
        Installed,
        derived,
        entry_imports,
        implied,
        is_hub_name,
        launched,
        local_paths,
        module_of,
        named_only,
        output_paths,
        product,
        read_config,
        read_file,
        runs,
        source_file,
        subcommand,
        total,
    )
    from ..job.reading.definitions import Definitions, Group, History, Source, table
    from ..job.reading.hf_trainer import TRAINING_ARGUMENTS, TRANSFORMERS, ZERO_STAGES, Zero, read_zero
    from ..job.reading.hydra import Composition, ConfigFile, config_keys, flattened, group_choices, header
    from ..job.reading.keys import (
        Given,
        KeyFinder,
        flag_values,
        is_abbreviation,
        stray_word,
        unparsable,
        unseen_flags,
        yaml_values,
    )
    from ..job.reading.overrides import Arguments, KeyCheck, Override, assigned_in, hydra_arguments
    from ..job.reading.project import module_file, own_code
    from ..job.reading.pysource import (
        NotLiteral,
        Option,
        classes,
        field_nodes,
        fields,
        keyword,
        last_name,
        literal,
        literal_or_none,
        options,
        parse_python,
        read_python,
    )
    from ..job.reading.source import Behaviour, mentions, text_of
    from ..job.settings import Fit, Refusal, Release, Settings, Spelling, assignment
    from ..job.shell import Script
    from ..job.yamlfile import YamlFile, parse_yaml
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "HOLE",
    "TRAINING_ARGUMENTS",
    "TRANSFORMERS",
    "ZERO_STAGES",
    "Arguments",
    "Behaviour",
    "Composition",
    "ConfigFile",
    "Context",
    "Definitions",
    "Fit",
    "Flag",
    "Flags",
    "Given",
    "Group",
    "History",
    "Installed",
    "KeyCheck",
    "KeyFinder",
    "Launch",
    "NotLiteral",
    "Option",
    "Override",
    "Refusal",
    "Release",
    "Script",
    "Settings",
    "Source",
    "Spelling",
    "YamlFile",
    "Zero",
    "accelerate",
    "as_boolean",
    "as_integer",
    "as_number",
    "assigned_in",
    "assignment",
    "classes",
    "config_keys",
    "converted",
    "derived",
    "entry_imports",
    "field_nodes",
    "fields",
    "flag_name",
    "flag_values",
    "flattened",
    "group_choices",
    "header",
    "hydra_arguments",
    "implied",
    "is_abbreviation",
    "is_hub_name",
    "keyword",
    "last_name",
    "launched",
    "literal",
    "literal_or_none",
    "local_paths",
    "mentions",
    "module_file",
    "module_of",
    "named_only",
    "options",
    "output_paths",
    "own_code",
    "parse_python",
    "parse_yaml",
    "product",
    "read_config",
    "read_file",
    "read_python",
    "read_zero",
    "runs",
    "source_file",
    "stray_word",
    "subcommand",
    "table",
    "text_of",
    "torchrun",
    "total",
    "unparsable",
    "unseen_flags",
    "with_holes",
    "with_variables",
    "word_value",
    "yaml_values",
]
