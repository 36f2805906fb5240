doctor_generated = custom_target(
  'doctor-client',
  input: 'metastore.thrift',
  output: ['hms_metastore.c', 'hms_metastore.h', 'hms_metastore_types.c', 'hms_metastore_types.h'],
  command: [find_program('thrift'), '--gen', 'c_glib', '-out', '@OUTDIR@', '@INPUT@'],
)

# The generator's code is not ours to keep free of warnings.
cli_libraries += declare_dependency(
  link_with: static_library('doctor_client', doctor_generated, dependencies: thrift_c_glib, c_args: '-w'),
  sources: [doctor_generated[1], doctor_generated[3]],
  compile_args: ['-isystem', meson.current_build_dir()],
  dependencies: thrift_c_glib,
)
cli_sources += files('doctor.c', 'link.c')
