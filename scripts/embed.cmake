# Puts text files in a target, as a table of esp_embedded (src/base/embedded.h):
#
#   esp_embed(TARGET TABLE ROOT PATTERN...)
#
# A row's path is relative to ROOT, as the patterns are. Rows follow the patterns' order, and are
# sorted within each. The build runs this same file as a script, to write TABLE.c.

function(esp_embed target table root)
  set(files "")
  foreach(pattern ${ARGN})
    file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${root} ${root}/${pattern})
    list(APPEND files ${found})
  endforeach()
  list(TRANSFORM files PREPEND ${root}/ OUTPUT_VARIABLE paths)
  add_custom_command(OUTPUT ${table}.c
    COMMAND ${CMAKE_COMMAND} -DTABLE=${table} -DROOT=${root} "-DFILES=${files}"
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${paths} ${CMAKE_CURRENT_FUNCTION_LIST_FILE} VERBATIM)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${table}.c)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  set(rows "")
  foreach(file ${FILES})
    file(READ ${ROOT}/${file} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    string(APPEND rows "    {\"${file}\", \"${bytes}\"},\n")
  endforeach()
  file(WRITE ${TABLE}.c
       "#include \"base/embedded.h\"\n\nconst esp_embedded ${TABLE}[] = {\n${rows}    {0},\n};\n")
endif()
