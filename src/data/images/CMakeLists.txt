file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(lockstep_images OBJECT ${sources})
# Fused multiply-adds would make a filter's weights depend on the CPU.
target_compile_options(lockstep_images PRIVATE -O3 -ffp-contract=off)
target_link_libraries(lockstep_images
  PRIVATE lockstep_settings fmt::fmt GIF::GIF JPEG::JPEG PNG::PNG TIFF::TIFF system::webp
    system::webpdemux)
target_link_libraries(lockstep PRIVATE lockstep_images)
