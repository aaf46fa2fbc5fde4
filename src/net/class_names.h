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

// Makes the net's data sets agree with its first, and checks that the ranks have the same classes.
void unify_classes(Net& net, ProcessGroup& world);

// For a net whose classifier now has weights that were trained on `names`. A training net whose
// outputs cannot hold those and its own classes is being fine-tuned, and keeps its labels.
void inherit_classes(Net& net, const ClassNames& names);

// Weights of Caffe and of release 0.1 name no classes. They are taken to be those of the set that
// the TRAIN phase of `file` reads, if it is at hand. Call this before loading any weights.
void assume_training_classes(Net& net, const NetDescription& file);

// After rank 0 has loaded a snapshot's weights: gives all ranks that run's labels. Throws Error if
// a class has been added for which the net has no output.
void resume_classes(Net& net, ProcessGroup& world);

// Gives a net that is to be scored the labels of training, as its weights or a training net
// know them. Throws Error for a class that was not trained, unless no layer scores labels.
// Without names from training, it throws for a set that has fewer classes than the net.
void label_for_test(Net& net);
void label_for_test(Net& net, const Net& training);

}  // namespace lockstep::inline net
