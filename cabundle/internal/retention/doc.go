// Package retention decides which CAs Inject keeps in a bundle. Replicas have no
// leader, and never judge whose source is newer. They follow one rule:
//
//   - A replica needs its source's CAs, and those that its certificates depend on.
//   - It proposes the removal of its server's other CAs, by setting Dropped in the
//     object's record. It does so only while the targets accept what it serves.
//   - It vetoes the pending removal of a CA that it needs, by clearing Dropped.
//   - A CA goes once its removal has been pending for a whole Overlap.
//
// # Timing
//
// A replica proposes a removal as soon as it stops needing the CA. For a CA that
// it has never needed, or whose removal was vetoed, it waits two thirds of Overlap.
// A veto comes one third of Overlap after the proposal, so a replica whose source is
// only a little late never makes one, and a replica that reaches the API server once
// per half Overlap is still in time. A lasting disagreement thus costs each object
// two writes per CA and Overlap. It is reported until the replica catches up, or
// for four thirds of Overlap after the last veto.
//
// A replica that turns to a CA whose removal is pending, as in a rollback, vetoes
// at once, and Guard serves under that CA only afterwards.
//
// Where replicas differ in Overlap, each removes by the longer of its own and the
// proposer's, and vetoes by the shorter.
//
// Each replica times these waits on its own monotonic clock, so the nodes' clocks
// need not agree. A restart, a pause or a failed watch starts its wait for a removal
// again, so an old CA stays until some pod has watched the targets for a whole Overlap.
//
// The package does no I/O and reads no clock. Every plan must be written on
// condition that the object is still as it was read.
package retention
