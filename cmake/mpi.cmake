# libsnug-mpi.so, through which the command talks to other ranks. Without MPI it is left out, and all else is the same.
# Not FindMPI: a compiler wrapper's flags would write the build's own paths into what is installed.

option(SNUG_MPI "Build the module for mpiexec and srun, if there is an MPI" ON)
find_path(mpi_INCLUDE mpi.h PATH_SUFFIXES mpi mpich)
find_library(mpi_LIBRARY NAMES mpi mpich)
if(SNUG_MPI AND mpi_INCLUDE AND mpi_LIBRARY)
  add_library(snug-mpi MODULE cli/mpi/mpi_link.c)
  target_include_directories(snug-mpi PRIVATE include)
  target_include_directories(snug-mpi SYSTEM PRIVATE ${mpi_INCLUDE})
  target_link_libraries(snug-mpi PRIVATE ${mpi_LIBRARY})
  add_dependencies(snug snug-mpi)
else()
  file(REMOVE ${PROJECT_BINARY_DIR}/libsnug-mpi.so)
  message(STATUS "Building without MPI: snug will refuse to run as several ranks")
endif()
