// Keeps each label's meaning fixed where classes have names, as those of class folders do.
//
// Weights know the names of the classes that they were trained on. A data set that has some of
// those classes takes their labels, and any other classes of its own get the labels after them. A
// set that shares no class with the weights is for another task, and keeps its own order.
#pragma once

#include "data/class_labels.h"
#include "net/net.h"

namespace lockstep::inline net {

// The classes of a data layer's set, if they have names. It does not open the set, which may be
// large or on another machine.
ClassNames listed_classes(const proto::LayerParameter& layer);

// What a weights file of this net records. Empty if the classes have no names.
ClassNames class_names(const Net& net);

// Gives all of the net's data sets the labels of the first, and checks that the ranks agree.
void unify_classes(Net& net, ProcessGroup& world);

// Relabels the data sets of a net whose classifier has got weights that were trained on `names`.
// If a training net has too few outputs for those classes and its own, it is being fine-tuned, and
// keeps its labels.
void inherit_classes(Net& net, const ClassNames& names);

// Weights from Caffe and from release 0.1 name no classes. This assumes that they were trained on
// the data set of `file`'s TRAIN phase, if that set is at hand. Call it before loading any weights.
void assume_training_classes(Net& net, const NetDescription& file);

// After rank 0 has loaded a snapshot's weights: gives all ranks that run's labels. Throws Error if
// a class has been added for which the net has no output.
void resume_classes(Net& net, ProcessGroup& world);

// Gives a test net's classes the labels that they had in training, which its weights or the
// training net record. Throws Error for a class that was not trained, unless no layer scores
// labels. If training recorded no names, it throws for a set with fewer classes than the net has.
void label_for_test(Net& net);
void label_for_test(Net& net, const Net& training);

}  // namespace lockstep::inline net
