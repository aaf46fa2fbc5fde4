#include "support/data_sets.h"

#include <cmath>
#include <fstream>
#include <numeric>

#include "data/datum.h"
#include "formats/database_writer.h"
#include "formats/hdf5.h"
#include "io/file.h"

namespace lockstep::test {
namespace {

constexpr int kSamples = DataSets::kSamples;

void write_databases() {
  DatabaseWriter raw("lmdb");
  DatabaseWriter encoded("leveldb", "leveldb");
  DatabaseWriter floats("floats");
  for (int i = 0; i < kSamples; ++i) {
    const Image image = pattern_image({12, 14}, 3, i);
    const auto put = [&](DatabaseWriter& database, proto::Datum datum) {
      datum.set_label(i);
      database.put(std::to_string(i), datum.SerializeAsString());
    };
    proto::Datum datum = raw_datum(image);
    put(raw, datum);
    datum.clear_data();
    for (const float value : planes_of(image)) datum.add_float_data(value / 2);
    put(floats, datum);
    datum.Clear();
    datum.set_encoded(true);
    datum.set_data(encode_image(image, "jpg"));
    put(encoded, datum);
  }
  for (DatabaseWriter* database : {&raw, &encoded, &floats}) database->finish();
}

void write_lists() {
  std::string images;
  std::string clips;
  std::string pairs;
  std::string windows;
  for (int i = 0; i < kSamples; ++i) {
    const std::string name =
        fmt::format("classes/{}/a.{}", i, std::array{"jpg", "png", "webp", "bmp"}[i % 4]);
    const Size size{20 + 3 * i, 30 - i};
    save_image(name, pattern_image(size, 3, i));
    save_image(fmt::format("members/{}.png", i), pattern_image(size, 3, i));
    write_file(fmt::format("members/{}.cls", i), fmt::format("{}\n", i));
    Image labels(size, 1);
    std::ranges::fill(labels.values, i);
    save_image(fmt::format("labels/{}.png", i), labels);
    for (int frame = 1; frame <= 8; ++frame) {
      save_image(fmt::format("clips/{}/image_{:04}.jpg", i, frame),
                 pattern_image({12, 14}, 3, frame + i));
      for (const char axis : {'x', 'y'}) {
        save_image(fmt::format("clips/{}/flow_{}_{:04}.jpg", i, axis, frame),
                   pattern_image({12, 14}, 1, frame + i + axis));
      }
    }
    images += fmt::format("{} {}\n", name, i);
    clips += fmt::format("{0} 8 {0}\n", i);
    pairs += fmt::format("{} labels/{}.png\n", name, i);
    windows += fmt::format("# {0}\n{1}\n3\n{2}\n{3}\n1\n{0} {4} 1 2 15 17\n", i, name, size.height,
                           size.width, i > 0 ? 0.9 : 0.1);
  }
  write_file("images.txt", images);
  write_file("clips.txt", clips);
  write_file("pairs.txt", pairs);
  write_file("windows.txt", windows);
  BOOST_TEST_REQUIRE(std::system("cd members && tar cf ../part-0.tar [0-3].png [0-3].cls && "
                                 "tar cf ../part-1.tar [4-6].*") == 0);
}

void write_rows() {
  for (const auto& [first, rows] : {std::pair{0, 3}, {3, 4}}) {
    Tensor labels(Shape{rows});
    std::iota(labels.values.begin(), labels.values.end(), first);
    Hdf5File file;
    file.write("data", spread_values({rows, 2, 3}, first));
    file.write("label", labels);
    file.save(fmt::format("{}.h5", first));
  }
  write_file("hdf5.txt", "0.h5\n3.h5\n");
}

void append_of_all_ranks(ProcessGroup& world, const Tensor& own, std::vector<float>& all) {
  for (const std::string& bytes : world.all_gather(
           {reinterpret_cast<const char*>(own.values.data()), own.values.size() * sizeof(float)})) {
    const auto* values = reinterpret_cast<const float*>(bytes.data());
    all.insert(all.end(), values, values + bytes.size() / sizeof(float));
  }
}

}  // namespace

Image pattern_image(Size size, Index channels, int seed) {
  Image image(size, channels);
  for (Index i = 0; std::uint8_t & value : image.values) {
    const Index pixel = i / channels;
    const Index phase =
        7 * seed + 20 * (i++ % channels) + 3 * (pixel / size.width) + 2 * (pixel % size.width);
    value = static_cast<std::uint8_t>(128 + 100 * std::sin(0.1 * static_cast<double>(phase)));
  }
  return image;
}

void save_image(const fs::path& path, const Image& image) {
  if (path.has_parent_path()) fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << encode_image(image, path.extension().string().substr(1));
}

std::vector<float> planes_of(const Image& image) {
  std::vector<float> planes;
  for (Index channel = 0; channel < image.channels; ++channel) {
    for (Index i = 0; i < image.size.area(); ++i)
      planes.push_back(image.values[i * image.channels + channel]);
  }
  return planes;
}

std::string data_layer(const std::string& type, const std::string& settings) {
  return fmt::format("layer {{ name: 'data' type: '{}' top: ['data', 'label'] {} }}\n", type,
                     settings);
}

DataSets::DataSets() {
  write_databases();
  write_lists();
  write_rows();
}

const std::map<std::string, std::string>& DataSets::layers() {
  const auto layer = [](const char* type, const char* field, const char* source,
                        const char* transform) {
    return data_layer(
        type,
        fmt::format(
            "{}_param {{ batch_size: 5 {} }} transform_param {{ crop_size: 8 mirror: true {} }}",
            field, source, transform));
  };
  // clang-format off
  static const std::map<std::string, std::string> kLayers{
      {"lmdb", layer("Data", "data", "source: 'lmdb' shuffle: true", "pad: 2 mixup_alpha: 1")},
      {"leveldb", layer("Data", "data", "source: 'leveldb' shuffle: true", "original_image: true")},
      {"floats", layer("Data", "data", "source: 'floats' shuffle: true", "random_erasing {}")},
      {"list", layer("ImageData", "image_data", "source: 'images.txt' shuffle: true",
                     "random_resized_crop {} color_jitter { brightness: .4 hue: .1 } cutmix_alpha: 1")},
      {"folder", layer("ImageData", "image_data", "source: 'classes'", "resize_shorter: 10")},
      {"shards", layer("ImageData", "image_data", "source: 'part-{0..1}.tar'", "")},
      {"rgb", layer("VideoData", "video_data", "source: 'clips.txt' root_folder: 'clips' shuffle: true "
                    "modality: RGB num_segments: 2", "multi_scale: true fix_crop: true")},
      {"flow", layer("VideoData", "video_data", "source: 'clips.txt' root_folder: 'clips' shuffle: true "
                     "new_length: 3", "is_flow: true")},
      {"segmentation", layer("SegData", "seg_data", "source: 'pairs.txt' shuffle: true",
                             "scale_ratios: [0.5, 2]")},
      {"windows", layer("WindowData", "window_data", "source: 'windows.txt' context_pad: 1", "")},
      {"hdf5", data_layer("HDF5Data", "hdf5_data_param { source: 'hdf5.txt' batch_size: 5 shuffle: true }")}};
  // clang-format on
  return kLayers;
}

std::vector<std::string> DataSets::names() {
  std::vector<std::string> names;
  for (const auto& [name, layer] : layers()) names.push_back(name);
  return names;
}

Batches read_batches(TestNet& test, int count) {
  Batches batches;
  for (int i = 0; i < count; ++i) {
    const auto program = test.runner.run({.kept = {test.top("data"), test.top("label")}}).program;
    const Tensor data = test.read(*program, "data");
    batches.shape = data.shape.slice(1, data.shape.rank());
    append_of_all_ranks(test.context.world, data, batches.data);
    append_of_all_ranks(test.context.world, test.read(*program, "label"), batches.labels);
  }
  return batches;
}

Batches read_batches(const std::string& layer, int count, proto::Phase phase,
                     const std::string& device) {
  TestNet test(parse_net(layer, phase), make_context(device));
  return read_batches(test, count);
}

}  // namespace lockstep::test
