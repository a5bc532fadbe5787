{# In `mixed` storage, a kernel's main operands are buffers, and its side operands textures. #}
{% macro main_storage(storage) %}{{ "buffer" if storage == "mixed" else storage }}{% endmacro %}
{% macro side_storage(storage) %}{{ "texture" if storage == "mixed" else storage }}{% endmacro %}
