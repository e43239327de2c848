fuseserve_add_test(ops_plan_test SOURCES softmax_plan_test.cc split_plan_test.cc
                   LIBRARIES fuseserve_plans)
fuseserve_add_test(ops_test SOURCES ops_test.cc LIBRARIES fuseserve_ops fuseserve::torch)
